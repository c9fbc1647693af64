package inquiry

import (
	"bufio"
	"context"
	"io"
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
		seen, err := time.Parse(time.RFC3339Nano, cursor)
		if err == nil {
			after = seen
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
			all = append(all, readContainerLog(path, name, seen, func(at time.Time) bool { return at.After(after) && (b.until.IsZero() || !at.After(b.until)) })...)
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
func readContainerLog(path, name string, seen time.Time, wanted func(time.Time) bool) (entries []entry) {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	if !seen.IsZero() {
		_, _ = file.Seek(lineBefore(file, seen), io.SeekStart) // Or else it reads all.
	}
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

// lineBefore finds a line from before a time, by ever longer steps back from the end, so that a follower reads little more than what is new.
func lineBefore(file *os.File, seen time.Time) int64 {
	size, _ := file.Seek(0, io.SeekEnd) // It is zero then.
	for back := int64(longestLine); back < size; back *= 2 {
		lines := bufio.NewReader(io.NewSectionReader(file, size-back, back))
		rest, _ := lines.ReadString('\n')
		word, _ := lines.ReadString(' ')
		// The two streams are not quite in order, and a line may come in parts.
		if at, err := time.Parse(time.RFC3339Nano, strings.TrimSpace(word)); err == nil && at.Before(seen.Add(-time.Second)) {
			return size - back + int64(len(rest))
		}
	}
	return 0
}
