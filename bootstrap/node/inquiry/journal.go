package inquiry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// boot is one boot as the journal knows it. A zero until means that it goes on.
type boot struct {
	id           string
	after, until time.Time
}

func (l Logs) journalctl(args ...string) []string {
	return slices.Concat(l.Journalctl, []string{"--no-pager", "--quiet", "--output=json"}, args)
}

func (l Logs) boot(ctx context.Context, previous bool) (b boot, err error) {
	var boots []struct {
		ID   string `json:"boot_id"`
		Last int64  `json:"last_entry"`
	}
	// A journal that cannot be read must not keep the containers' logs back.
	if out, err := (host.Command{Args: l.journalctl("--list-boots")}).Output(ctx); err == nil {
		_ = json.Unmarshal(out, &boots)
	}
	at := len(boots) - 1
	if b.id = "0"; previous {
		if at--; at < 0 {
			return b, errors.New("its journal holds no earlier boot")
		}
		b.id, b.until = boots[at].ID, time.UnixMicro(boots[at].Last)
	}
	if at > 0 {
		b.after = time.UnixMicro(boots[at-1].Last)
	}
	return b, nil
}

func (l Logs) journal(b boot, matches ...string) source {
	return func(ctx context.Context, q protocol.LogQuery, cursor string, yield func(entry) bool) error {
		args := l.journalctl("--all", "--output-fields=MESSAGE,SYSLOG_IDENTIFIER,_COMM,_PID")
		// Without it, a log that is followed goes on into the next boot.
		if cursor == "" || q.Previous {
			args = append(args, "--boot="+b.id)
		}
		switch {
		case cursor != "":
			args = append(args, "--after-cursor="+cursor)
		case q.Lines > 0:
			args = append(args, fmt.Sprint("--lines=", q.Lines))
		case !q.Since.IsZero():
			args = append(args, fmt.Sprint("--since=@", q.Since.Unix()))
		}
		reading, stop := context.WithCancel(ctx)
		defer stop()
		_, err := host.Command{Args: append(args, matches...), Line: func(line string) {
			// With both flags, journalctl would give the first lines after that time and not the last.
			if e, ok := parseEntry(line); ok && reading.Err() == nil && !e.at.Before(q.Since) && !yield(e) {
				stop()
			}
		}}.Output(reading)
		if ctx.Err() == nil && reading.Err() != nil {
			return nil
		}
		return err
	}
}

// field is text, which the journal gives as a list of bytes unless it is printable, and as a list of values if it has several.
type field string

func (f *field) UnmarshalJSON(data []byte) error {
	var bytes []byte
	var several []field
	switch {
	case json.Unmarshal(data, (*string)(f)) == nil:
	case json.Unmarshal(data, &bytes) == nil:
		*f = field(bytes)
	case json.Unmarshal(data, &several) == nil && len(several) > 0:
		*f = several[0]
	}
	return nil
}

func parseEntry(line string) (entry, bool) {
	var e struct {
		Cursor     string `json:"__CURSOR"`
		Time       int64  `json:"__REALTIME_TIMESTAMP,string"`
		Message    field  `json:"MESSAGE"`
		Identifier field  `json:"SYSLOG_IDENTIFIER"`
		Command    field  `json:"_COMM"`
		PID        field  `json:"_PID"`
	}
	if json.Unmarshal([]byte(line), &e) != nil || e.Cursor == "" {
		return entry{}, false
	}
	from := string(cmp.Or(e.Identifier, e.Command, "unknown"))
	if e.PID != "" {
		from += "[" + string(e.PID) + "]"
	}
	return entry{time.UnixMicro(e.Time), from[:min(len(from), 100)], string(e.Message), e.Cursor}, true
}
