//go:build e2e

package page

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// browser is one tab of Chromium, driven by the DevTools protocol over a pipe.
type browser struct {
	t       *testing.T
	to      *os.File
	from    *os.File
	answers *bufio.Reader
	session string
	calls   int
	// origin is the one place that the page may load from.
	origin string
	// provoked is part of a complaint that the test has asked for.
	provoked string
}

type object = map[string]any

func newBrowser(t *testing.T) *browser {
	t.Helper()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	// Its helpers may still write there when t.TempDir would be removed.
	profile, err := os.MkdirTemp("", "kiln-chromium-")
	harness.Must(t, err)
	in, to, err := os.Pipe()
	harness.Must(t, err)
	from, out, err := os.Pipe()
	harness.Must(t, err)
	cmd := exec.Command(need.Tool(t, "chromium"), append(args, "--user-data-dir="+profile)...)
	cmd.ExtraFiles = []*os.File{in, out}
	harness.Must(t, cmp.Or(cmd.Start(), in.Close(), out.Close()))
	t.Cleanup(func() {
		// It ends when its pipe does.
		_, _ = to.Close(), from.Close()
		defer time.AfterFunc(20*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_, _ = cmd.Wait(), os.RemoveAll(profile)
	})

	b := &browser{t: t, to: to, from: from, answers: bufio.NewReader(from)}
	target := harness.Decode[struct{ TargetID string }](t, b.call("Target.createTarget", object{"url": "about:blank"}))
	b.session = harness.Decode[struct{ SessionID string }](t, b.call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true})).SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.call(domain+".enable", object{})
	}
	b.call("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	b.screen(1280, 900, "light")
	return b
}

// call also fails the test for what the page has done wrong meanwhile.
func (b *browser) call(method string, params object) string {
	b.t.Helper()
	b.calls++
	request := object{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	data, err := json.Marshal(request)
	harness.Must(b.t, err)
	_, err = b.to.Write(append(data, 0))
	harness.Must(b.t, cmp.Or(err, b.from.SetReadDeadline(time.Now().Add(3*time.Minute))))
	for {
		text, err := b.answers.ReadString(0)
		harness.Must(b.t, err)
		text = strings.TrimSuffix(text, "\x00")
		m := harness.Decode[struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
			Params        struct {
				Request struct{ URL string }
				Entry   struct{ Source string }
			}
		}](b.t, text)
		switch {
		case m.ID == b.calls && m.Error != nil:
			// Evaluating fails while a page is replaced.
			if method == "Runtime.evaluate" {
				return "{}"
			}
			b.t.Fatalf("%s: %s", method, m.Error)
		case m.ID == b.calls:
			return string(m.Result)
		case b.provoked != "" && strings.Contains(text, b.provoked):
		case m.Method == "Runtime.exceptionThrown", m.Method == "Log.entryAdded" && m.Params.Entry.Source != "network",
			m.Method == "Network.requestWillBeSent" && !strings.HasPrefix(m.Params.Request.URL, b.origin+"/"):
			b.t.Errorf("the browser says %s", text)
		}
	}
}

func (b *browser) open(link string) {
	b.origin, _, _ = strings.Cut(link, "/page/")
	b.call("Page.navigate", object{"url": link})
}

// reload returns once the old document is gone.
func (b *browser) reload() {
	b.t.Helper()
	b.is("window.old = true", "true")
	b.call("Page.reload", object{})
	b.is("window.old", "undefined")
}

func (b *browser) screen(width, height int, scheme string) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600})
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}

// eval returns an expression's value as text, or the error that it throws.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	r := harness.Decode[struct {
		Result struct{ Value, Description string }
	}](b.t, b.call("Runtime.evaluate", object{"expression": "String(" + expression + ")"})).Result
	return r.Value + r.Description
}

func (b *browser) await(expression string, ok func(string) bool, want string) {
	b.t.Helper()
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if got := b.eval(expression); ok(got) {
			return
		} else if time.Since(start) > 90*time.Second {
			b.screenshot("failed")
			b.t.Fatalf("%s is %q, want %s", expression, got, want)
		}
	}
}

func (b *browser) is(expression, want string) {
	b.t.Helper()
	b.await(expression, func(got string) bool { return got == want }, want)
}

// shows waits until the selected elements that are not hidden have each text.
func (b *browser) shows(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join("\n")`, selector),
			func(got string) bool { return strings.Contains(got, text) }, text+" in it")
	}
}

func (b *browser) press(keys ...string) {
	for _, key := range keys {
		event := object{"type": "keyDown", "key": key}
		switch key {
		case "Tab":
			event["windowsVirtualKeyCode"] = 9
		case "Escape":
			event["windowsVirtualKeyCode"] = 27
		case "Enter":
			event["windowsVirtualKeyCode"], event["text"] = 13, "\r"
		default:
			event["text"] = key
		}
		b.call("Input.dispatchKeyEvent", event)
		b.call("Input.dispatchKeyEvent", object{"type": "keyUp", "key": key})
	}
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.is(fmt.Sprintf("document.querySelector(%q).click()", selector), "undefined")
}

// screenshot saves the whole page in the source tree's out folder.
func (b *browser) screenshot(name string) {
	b.t.Helper()
	image := harness.Decode[struct{ Data []byte }](b.t, b.call("Page.captureScreenshot", object{"captureBeyondViewport": true}))
	path := harness.Source(b.t, "out", "page", b.t.Name()+"-"+name+".png")
	harness.Must(b.t, cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, image.Data, 0o644)))
}
