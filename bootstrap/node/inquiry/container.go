package inquiry

import (
	"bufio"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// container reads the files of every run of a container in kube-system. Its cursor is the time of a line.
func (l Logs) container(b boot, name string) source {
	return func(ctx context.Context, q protocol.LogQuery, cursor string, yield func(entry) bool) error {
		after := b.after
		if at, err := time.Parse(time.RFC3339Nano, cursor); err == nil {
			after = at
		}
		if q.Since.After(after) {
			after = q.Since
		}
		// A name with a backslash, which only a unit has, matches nothing.
		paths, _ := filepath.Glob(filepath.Join(l.Pods, "kube-system_*", name, "*.log*"))
		var all []entry
		for _, path := range paths {
			if info, err := os.Stat(path); err != nil || strings.HasSuffix(path, ".gz") || info.ModTime().Add(time.Second).Before(after) || ctx.Err() != nil {
				continue
			}
			all = append(all, readContainerLog(path, name, func(at time.Time) bool { return at.After(after) && (b.until.IsZero() || !at.After(b.until)) })...)
		}
		slices.SortStableFunc(all, func(a, b entry) int { return a.at.Compare(b.at) })
		if q.Lines > 0 {
			all = all[max(len(all)-q.Lines, 0):]
		}
		for _, e := range all {
			if !yield(e) {
				break
			}
		}
		return context.Cause(ctx)
	}
}

// readContainerLog reads lines of "TIME STREAM F|P TEXT", of which P goes on in the next. The kubelet may delete the file at any time.
func readContainerLog(path, name string, wanted func(time.Time) bool) (entries []entry) {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	begun := map[string]string{}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return entries
		}
		// A power cut leaves zeros.
		fields := strings.SplitN(strings.Trim(line, "\x00\n"), " ", 4)
		at, err := time.Parse(time.RFC3339Nano, fields[0])
		if err != nil || len(fields) < 4 {
			continue
		}
		text := begun[fields[1]] + fields[3]
		if begun[fields[1]] = ""; fields[2] == "P" {
			begun[fields[1]] = text[:min(len(text), longestLine)]
		} else if wanted(at) {
			entries = append(entries, entry{at, name, text, fields[0]})
		}
	}
}
