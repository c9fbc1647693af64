// Package page is the read-only status page: its files, its login, what it shows,
// and a relay through which a browser reaches it by the pin.
package page

import (
	"embed"
	"net/http"
	"strings"
)

// Path is where the files are served. They hold nothing of any cluster, and need no login.
const Path = "/page/"

// The routes of the page's script. They are no promise: the script comes from the same program.
const (
	routes     = "/v1/page/"
	RouteEnter = routes + "enter"
	RouteView  = routes + "view"
	RouteLog   = routes + "log"
	RouteLeave = routes + "leave"
)

// policy lets the page load its own files and nothing else, and has the browser
// refuse every way of turning a string into markup or code.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed files
var files embed.FS

// The host's own table of types may be wrong, and a browser would then refuse the file.
var types = map[string]string{
	"html": "text/html; charset=utf-8",
	"css":  "text/css; charset=utf-8",
	"js":   "text/javascript; charset=utf-8",
	"svg":  "image/svg+xml",
}

// ServeFiles answers a request below Path.
func ServeFiles(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, Path)
	if name == "" {
		name = "index.html"
	}
	protect(w.Header())
	data, err := files.ReadFile("files/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	_, suffix, _ := strings.Cut(name, ".")
	w.Header().Set("Content-Type", types[suffix])
	_, _ = w.Write(data)
}

func protect(h http.Header) {
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}
