// Package page_test drives the status page in a real headless Chromium.
package page_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/proto"

	"github.com/capsync/capsync/internal/testbed"
)

// browser is one Chromium, which ends with its test.
type browser struct{ *rod.Browser }

func startBrowser(t *testing.T) browser {
	t.Helper()
	path, err := testbed.Tool("chromium")
	if err != nil {
		t.Fatal(err)
	}
	// Not t.TempDir: Chromium's helpers write to the profile for a moment after it has ended.
	dir := testbed.Must(os.MkdirTemp("", "capsync-page"))
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-port=0", "--user-data-dir=" + filepath.Join(dir, "profile"),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	process, err := testbed.Start(exec.Command(path, append(args, "about:blank")...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		process.Stop(syscall.SIGTERM)
		testbed.Eventually(t, "the profile is removed", func() error { return os.RemoveAll(dir) })
	})
	var url []string
	listening := regexp.MustCompile(`DevTools listening on (\S+)\n`)
	testbed.Eventually(t, "Chromium listens", func() error {
		if url = listening.FindStringSubmatch(process.Output()); url == nil {
			return fmt.Errorf("it has said: %s", process.Output())
		}
		return nil
	})
	b := rod.New().ControlURL(url[1]).NoDefaultDevice()
	if err := b.Connect(); err != nil {
		t.Fatal(err)
	}
	return browser{b}
}

// tab is one open page. A script error or a breach of the content policy fails its test.
type tab struct {
	t    *testing.T
	page *rod.Page
}

func (b browser) open(t *testing.T, url string) tab {
	t.Helper()
	p := tab{t, testbed.Must(b.Page(proto.TargetCreateTarget{}))}
	testbed.Must(p.page.EvalOnNewDocument(`
		window.faults = [];
		for (const type of ["error", "unhandledrejection", "securitypolicyviolation"]) {
			addEventListener(type, (e) => faults.push(type + ": " + (e.message ?? e.reason ?? e.violatedDirective)), true);
		}`))
	p.resize(1280, 800)
	p.check(p.page.Navigate(url))
	t.Cleanup(func() {
		p.is(`faults.join()`, "")
		p.check(p.page.Close())
	})
	p.is(`document.readyState + " " + !!document.querySelector("#link")`, "complete true")
	return p
}

func (p tab) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p tab) resize(width, height int) {
	p.check(p.page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: width, Height: height, DeviceScaleFactor: 1}))
}

func (p tab) prefer(scheme string) {
	p.check(proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}.Call(p.page))
}

// until waits for a JavaScript expression's value, as a string, to be accepted.
func (p tab) until(expression, want string, accept func(got, want string) bool) {
	p.t.Helper()
	testbed.Eventually(p.t, fmt.Sprintf("%s gives %q", expression, want), func() error {
		result, err := p.page.Timeout(testbed.Patience).Eval(`() => String(` + expression + `)`)
		if err == nil && !accept(result.Value.Str(), want) {
			err = fmt.Errorf("it gives %.2000q", result.Value.Str())
		}
		return err
	})
}

func (p tab) is(expression, want string) {
	p.t.Helper()
	p.until(expression, want, func(got, want string) bool { return got == want })
}

// shows waits until the visible text of what a selector matches holds every part.
func (p tab) shows(selector string, parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		p.until(all(selector)+`.filter((e) => e.checkVisibility()).map((e) => e.innerText).join("\n")`, part, strings.Contains)
	}
}

// lists waits until the rows are exactly those of these instances.
func (p tab) lists(names ...string) {
	p.t.Helper()
	p.is(all(".row .name")+`.map((e) => e.textContent)`, strings.Join(names, ","))
}

func (p tab) element(selector string) *rod.Element {
	p.t.Helper()
	element, err := p.page.Timeout(testbed.Patience).Element(selector)
	p.check(err)
	return element
}

func (p tab) click(selector string) {
	p.t.Helper()
	p.check(p.element(selector).Click(proto.InputMouseButtonLeft, 1))
}

// fill replaces the text of a field.
func (p tab) fill(selector, text string) {
	p.t.Helper()
	field := p.element(selector)
	p.check(field.SelectAllText())
	p.check(field.Input(text))
}

func all(selector string) string { return fmt.Sprintf(`[...document.querySelectorAll(%q)]`, selector) }
