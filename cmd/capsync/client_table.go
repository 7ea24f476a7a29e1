package main

import (
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/capsync/capsync/internal/text"
)

// table lays out columns to fit a screen. The last column is prose: it wraps,
// and on a narrow screen moves below its row.
type table struct {
	columns []column
	rows    [][]cell
}

type column struct {
	title string
	right bool
	// shrinks lets the column's text be elided.
	shrinks bool
	worth   worth
}

// worth is how readily a column is left out. The zero value is never.
type worth int

const (
	useful worth = iota + 1
	extra
)

type cell struct {
	text  string
	style style
}

const (
	gap        = "  "
	proseWidth = 20
	// A name is cut to roomyName before a column goes, and to shortestName after.
	roomyName, shortestName = 16, 5
)

func (t *table) add(row ...cell) {
	for i := range row {
		row[i].text = text.Clean(row[i].text)
	}
	t.rows = append(t.rows, row)
}

// layout gives the width of each column but the last, 0 for one left out, and
// the room that remains for the last.
func (t *table) layout(screenWidth int) (widths []int, room int) {
	widths = make([]int, len(t.columns)-1)
	room = screenWidth
	for i := range widths {
		widths[i] = len(t.columns[i].title)
		for _, row := range t.rows {
			widths[i] = max(widths[i], uniseg.StringWidth(row[i].text))
		}
		room -= widths[i] + len(gap)
	}
	if screenWidth == 0 {
		return widths, 0
	}
	// Extras go so that the prose stays in its row. The rest gives way only for a row to fit at all.
	const fits = -len(gap)
	room = t.drop(widths, extra, room, proseWidth)
	room = t.shrink(widths, roomyName, room, fits)
	room = t.drop(widths, useful, room, fits)
	return widths, t.shrink(widths, shortestName, room, fits)
}

// drop leaves out columns of one worth, from the right, until room reaches want.
func (t *table) drop(widths []int, w worth, room, want int) int {
	for i := len(widths) - 1; i >= 0 && room < want; i-- {
		if t.columns[i].worth == w {
			room, widths[i] = room+widths[i]+len(gap), 0
		}
	}
	return room
}

// shrink narrows the widest names, down to floor, until room reaches want.
func (t *table) shrink(widths []int, floor, room, want int) int {
	for limit := slices.Max(widths); limit > floor; limit-- {
		for i, c := range t.columns[:len(widths)] {
			if c.shrinks && widths[i] == limit && room < want {
				room, widths[i] = room+1, limit-1
			}
		}
	}
	return room
}

func (t *table) lines(s screen) []string {
	widths, room := t.layout(s.width)
	below := s.isTerminal() && room < proseWidth
	header := make([]cell, len(t.columns))
	for i, c := range t.columns {
		header[i] = cell{c.title, bold}
	}
	var lines []string
	for n, row := range slices.Concat([][]cell{header}, t.rows) {
		start, last := t.aligned(s, row, widths), row[len(widths)]
		indent := s.width - room
		if below {
			lines = append(lines, strings.TrimRight(start, " "))
			if n == 0 {
				continue
			}
			indent = len(gap)
			start = gap
		}
		for _, line := range wrap(last.text, s.width-indent) {
			lines = append(lines, start+s.paint(last.style, line))
			start = strings.Repeat(" ", indent)
		}
	}
	return lines
}

func (t *table) aligned(s screen, row []cell, widths []int) string {
	var b strings.Builder
	for i, width := range widths {
		if width == 0 {
			continue
		}
		str := elide(row[i].text, width)
		padding := strings.Repeat(" ", max(width-uniseg.StringWidth(str), 0))
		if str = s.paint(row[i].style, str); t.columns[i].right {
			b.WriteString(padding + str + gap)
		} else {
			b.WriteString(str + padding + gap)
		}
	}
	return b.String()
}
