// Package terminal lays out what the commands print, for a terminal of any
// width or for a pipe. Text from outside is cleaned on its way through.
package terminal

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"strings"

	"github.com/rivo/uniseg"
	"golang.org/x/term"

	"github.com/capsync/capsync/internal/text"
)

// Screen is what a command's output can show. The zero value is a pipe, which
// gets plain text of any width.
type Screen struct {
	width, height int
	colour        bool
}

// Of is the screen that w writes to.
func Of(w io.Writer) Screen {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return Screen{}
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return Screen{}
	}
	return Screen{width: width, height: height, colour: os.Getenv("NO_COLOR") == ""}
}

// IsTerminal is false for a pipe.
func (s Screen) IsTerminal() bool { return s.width > 0 }

// atMost is how many of so many things to show: a terminal gets up to a limit, and a pipe all.
func (s Screen) atMost(limit, all int) int {
	if s.IsTerminal() {
		return limit
	}
	return all
}

// Style is an ANSI attribute.
type Style string

// The styles.
const (
	Bold   Style = "1"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

func (s Screen) paint(st Style, str string) string {
	if !s.colour || st == "" {
		return str
	}
	return "\x1b[" + string(st) + "m" + str + "\x1b[0m"
}

// Labelled is "Label: outside text", wrapped to the screen.
func (s Screen) Labelled(label string, st Style, body string) []string {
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

// Print writes lines.
func Print(w io.Writer, lines []string) error {
	_, err := io.WriteString(w, strings.Join(lines, "\n")+"\n")
	return err
}

// PrintJSON prints JSON without decoding it, so that fields newer than this binary stay in it.
func PrintJSON(w io.Writer, answer []byte, oneLine bool) error {
	var out bytes.Buffer
	var err error
	if answer = bytes.TrimSpace(answer); oneLine {
		err = json.Compact(&out, answer)
	} else {
		err = json.Indent(&out, answer, "", "  ")
	}
	if err == nil {
		_, err = w.Write(append(text.CleanJSON(out.Bytes()), '\n'))
	}
	return err
}
