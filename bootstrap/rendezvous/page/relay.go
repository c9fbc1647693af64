package page

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// MaxRequest is the most that the page's script may send, in bytes.
const MaxRequest = 4 << 10

// How long a member may take before the next request goes to another. A log takes as long as its node does.
const (
	filePatience = 2 * time.Second
	viewPatience = ViewWait + 9*time.Second
	callPatience = time.Minute
)

// Relay passes the page's requests on to whichever member answers. A browser
// cannot check the pin, and this does. The client should have no certificate:
// then the relay opens nothing to others on the same machine.
func Relay(c *client.Client) http.Handler {
	pass := func(patience time.Duration, otherwise http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			protect(w.Header())
			body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxRequest))
			if err != nil {
				fail(w, http.StatusBadRequest, protocol.CodeInvalid, "the request is too large, or did not arrive whole")
				return
			}
			ctx, cancel := context.WithTimeout(r.Context(), patience)
			defer cancel()
			response, err := c.Send(ctx, r.Method, r.URL.EscapedPath(), body)
			if err == nil {
				defer response.Body.Close()
				body, err = io.ReadAll(response.Body)
			}
			if err != nil {
				otherwise(w, r)
				return
			}
			w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
			w.WriteHeader(response.StatusCode)
			_, _ = w.Write(body)
		}
	}
	unanswered := func(w http.ResponseWriter, _ *http.Request) {
		fail(w, http.StatusBadGateway, protocol.CodeRetry, "no member of the rendezvous answers")
	}
	mux := http.NewServeMux()
	// The rendezvous' files fit its answers, also if it is of another release. Without it, this program's own can wait for it.
	mux.HandleFunc("GET "+Path+"{$}", pass(filePatience, ServeFiles))
	mux.HandleFunc("GET "+Path+"{file}", pass(filePatience, ServeFiles))
	mux.HandleFunc("POST "+RouteView, pass(viewPatience, unanswered))
	mux.HandleFunc("POST "+routes+"{route}", pass(callPatience, unanswered))
	mux.Handle("GET /{$}", http.RedirectHandler(Path, http.StatusFound))
	return mux
}

func fail(w http.ResponseWriter, status int, code protocol.Code, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(protocol.Error{Code: code, Message: message})
}
