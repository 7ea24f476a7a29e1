package report

import (
	"fmt"
	"html"
	"strings"
)

// Charted is the section that the chart shows: the first figure of each case, a percentage.
const Charted = "forecast"

// The chart's layout, in pixels.
const (
	width      = 760
	margin     = 20
	headHeight = 76
	barsLeft   = 250
	barsWidth  = 440
	barPitch   = 16
	casePitch  = int(Setups)*barPitch + 14
)

// The chart has a background of its own, so that it stays readable where a
// page's theme is not the one that the browser prefers.
const opening = `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, sans-serif" font-size="13">
<title>Failed requests, by load, limiter and set-up</title>
<style>
.paper { fill: #fff } text { fill: #1f2328 } .s0 { fill: #8c959f } .s1 { fill: #d98a00 } .s2 { fill: #0969da }
@media (prefers-color-scheme: dark) { .paper { fill: #0d1117 } text { fill: #e6edf3 } .s0 { fill: #6e7681 } .s2 { fill: #58a6ff } }
</style>
<rect class="paper" width="100%%" height="100%%" rx="6"/>
<text x="%[3]d" y="30" font-size="16" font-weight="600">Failed requests (fewer is better)</text>
`

func chart(results []Result) string {
	var svg strings.Builder
	fmt.Fprintf(&svg, opening, width, headHeight+len(results)*casePitch, margin)
	longest := 1.0
	for s := range Setups {
		x := barsLeft + 140*int(s)
		fmt.Fprintf(&svg, `<rect class="s%d" x="%d" y="46" width="12" height="12"/><text x="%d" y="57">%s</text>`+"\n", s, x, x+18, s)
		for _, r := range results {
			longest = max(longest, r.Figures[0].Of(s))
		}
	}
	for i, r := range results {
		top, failed := headHeight+i*casePitch, r.Figures[0]
		fmt.Fprintf(&svg, `<text x="%d" y="%d">%s</text>`+"\n", margin, top+barPitch+11, html.EscapeString(r.Case))
		for s := range Setups {
			y, length := top+int(s)*barPitch, max(1, failed.Of(s)/longest*barsWidth)
			fmt.Fprintf(&svg, `<rect class="s%d" x="%d" y="%d" width="%.1f" height="13"/><text x="%.1f" y="%d" font-size="12">%s%%</text>`+"\n",
				s, barsLeft, y, length, barsLeft+length+6, y+11, failed.text(s))
		}
	}
	return svg.String() + "</svg>\n"
}
