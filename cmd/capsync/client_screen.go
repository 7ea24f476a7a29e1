package main

import (
	"io"
	"os"
	"strings"

	"github.com/rivo/uniseg"
	"golang.org/x/term"

	"github.com/capsync/capsync/internal/text"
)

// screen is what a command's output can show. The zero value is a pipe, which
// gets plain text of any width.
type screen struct {
	width, height int
	colour        bool
}

func screenOf(w io.Writer) screen {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return screen{}
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return screen{}
	}
	return screen{width: width, height: height, colour: os.Getenv("NO_COLOR") == ""}
}

func (s screen) isTerminal() bool { return s.width > 0 }

// style is an ANSI attribute.
type style string

const (
	bold   style = "1"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

func (s screen) paint(st style, str string) string {
	if !s.colour || st == "" {
		return str
	}
	return "\x1b[" + string(st) + "m" + str + "\x1b[0m"
}

// labelled is "Label: outside text", wrapped to the screen.
func (s screen) labelled(label string, st style, body string) []string {
	const indent = "  "
	lines := wrap(label+": "+text.Clean(body), s.width-len(indent))
	lines[0] = strings.Replace(lines[0], label+":", s.paint(st, label+":"), 1)
	for i := 1; i < len(lines); i++ {
		lines[i] = indent + lines[i]
	}
	return lines
}

// wrap breaks at spaces where it can. A width below 1 means no limit.
func wrap(str string, width int) []string {
	var lines []string
	for width > 0 && uniseg.StringWidth(str) > width {
		line := leading(str, max(width, 2)) // room for a wide character
		if space := strings.LastIndexByte(str[:min(len(line)+1, len(str))], ' '); space > 0 {
			line = str[:space]
		}
		if line == "" || line == str {
			break
		}
		lines, str = append(lines, line), strings.TrimLeft(str[len(line):], " ")
	}
	return append(lines, str)
}

// leading is the longest start of str that fits width without splitting a character.
func leading(str string, width int) string {
	for chars := uniseg.NewGraphemes(str); chars.Next(); {
		if width -= chars.Width(); width < 0 {
			start, _ := chars.Positions()
			return str[:start]
		}
	}
	return str
}

// elide cuts out the middle, since generated ids differ at their ends.
func elide(str string, width int) string {
	if uniseg.StringWidth(str) <= width {
		return str
	}
	head := leading(str, (width-1)/2)
	tail := leading(uniseg.ReverseString(str), width-1-uniseg.StringWidth(head))
	return head + "…" + uniseg.ReverseString(tail)
}
