package inquiry

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// The default view has each of these by itself, so that one that complains all the time crowds no other out.
var (
	ownUnits     = []string{"kiln-boot", "kiln-rendezvous", "containerd", "kubelet", "etcd", "haproxy", "keepalived"}
	controlPlane = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}
)

const (
	// pageSize leaves room in an answer for each source's first line, which goes whatever its length.
	pageSize    = protocol.MaxAnswer / 2
	longestLine = 48 << 10
	// longestWait is well inside protocol.AnswerWait.
	longestWait = 15 * time.Second
)

// entry is one message, which may have several lines.
type entry struct {
	at         time.Time
	from, text string
	cursor     string
}

func (e entry) String() string {
	text := strings.TrimRight(e.text[:min(len(e.text), longestLine)], "\n")
	return e.at.UTC().Format("2006-01-02T15:04:05.000Z ") + e.from + ": " + strings.ReplaceAll(text, "\n", "\n    ") + "\n"
}

// source reads one log from a cursor, or else from where the query begins, until yield returns false.
type source func(ctx context.Context, q protocol.LogQuery, cursor string, yield func(entry) bool) error

// Logs are the machine's journal, and the files in which containerd keeps what containers print.
type Logs struct {
	// Journalctl is that program, with any flags. Pods is the folder of the files.
	Journalctl []string
	Pods       string
}

// MachineLogs are those of the machine that this runs on.
func MachineLogs() Logs { return Logs{[]string{"journalctl"}, "/var/log/pods"} }

// Answer answers a protocol.QuestionLog.
func (l Logs) Answer(ctx context.Context, q protocol.Question) (protocol.Answer, error) {
	sources, err := l.sources(ctx, q.Log)
	if err != nil {
		return protocol.Answer{}, err
	}
	for began := time.Now(); ; {
		// The pause also keeps a busy log from being asked for many times a second.
		if q.Log.Wait && !control.Sleep(ctx, time.Second) {
			return protocol.Answer{}, context.Cause(ctx)
		}
		a, err := read(ctx, sources, q)
		if err != nil || a.Text != "" || !q.Log.Wait || time.Since(began) > longestWait {
			return a, err
		}
	}
}

func (l Logs) sources(ctx context.Context, q protocol.LogQuery) (map[string]source, error) {
	boot, err := l.boot(ctx, q.Previous)
	if err != nil {
		return nil, err
	}
	units, containers := ownUnits, controlPlane
	switch {
	case q.Kernel:
		return map[string]source{"kernel": l.journal(boot, "_TRANSPORT=kernel")}, nil
	case q.All:
		return map[string]source{"all": l.journal(boot)}, nil
	case q.Unit != "":
		units, containers = []string{q.Unit}, []string{q.Unit}
	}
	sources := map[string]source{}
	for _, unit := range units {
		sources[unit] = l.journal(boot, "--unit="+unit)
	}
	for _, name := range containers {
		sources["pod/"+name] = l.container(boot, name)
	}
	return sources, nil
}

// read gives each source an equal share of the answer, and merges them by time.
func read(ctx context.Context, sources map[string]source, q protocol.Question) (protocol.Answer, error) {
	a := protocol.Answer{Cursor: protocol.Cursor{}}
	var all []entry
	var errs []error
	room := min(cmp.Or(q.MaxBytes, pageSize), pageSize)
	names := slices.Sorted(maps.Keys(sources))
	for i, name := range names {
		query, cursor := q.Log, q.Log.After[name]
		if query.After != nil {
			// All that has come since is new, also from a source that had nothing.
			query.Lines = 0
		}
		var taken []entry
		size, share := 0, room/(len(names)-i)
		errs = append(errs, sources[name](ctx, query, cursor, func(e entry) bool {
			length := len(e.String())
			if q.MaxBytes == 0 && size+length > share && len(taken) > 0 {
				a.More = true
				return false
			}
			taken, size, cursor = append(taken, e), size+length, e.cursor
			for q.MaxBytes != 0 && size > share && len(taken) > 0 {
				taken, size = taken[1:], size-len(taken[0].String())
			}
			return true
		}))
		all, room, a.Cursor[name] = append(all, taken...), max(room-size, 0), cursor
	}
	if len(names) > 1 {
		slices.SortStableFunc(all, func(a, b entry) int { return a.at.Compare(b.at) })
	}
	var text strings.Builder
	for _, e := range all {
		text.WriteString(e.String())
	}
	a.Text = text.String()
	return a, errors.Join(errs...)
}
