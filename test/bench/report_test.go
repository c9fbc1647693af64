//go:build bench && linux

package bench

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/test/harness"
)

// A row is one figure. Less is better in all of them.
type row struct {
	What   string `json:"what"`
	Metric metric `json:"metric"`
	Kiln   series `json:"kiln"`
	Beside series `json:"beside,omitzero"`
	// Must and Aim are upper limits, or zero for none: of Kiln's median, or with Ratio of that divided by Beside's.
	Must  float64 `json:"must,omitzero"`
	Aim   float64 `json:"aim,omitzero"`
	Ratio bool    `json:"ratio,omitzero"`
}

// A result is a row as out/bench.json holds it.
type result struct {
	row
	Figure  float64   `json:"figure"`
	Verdict string    `json:"verdict"`
	Machine string    `json:"machine"`
	Taken   time.Time `json:"taken"`
}

// report puts a row into out/bench.json and out/bench.md, in place of an earlier run's.
func report(t *testing.T, r row) {
	t.Helper()
	figure, ok := r.Kiln.median(r.Metric)
	if r.Ratio {
		other, _ := r.Beside.median(r.Metric)
		figure, ok = figure/other, ok && other > 0
	}
	if !ok {
		t.Fatalf("%s: no run measured %q", r.What, r.Metric)
	}
	now := result{r, figure, r.verdict(figure), machine(t), time.Now().UTC().Truncate(time.Second)}
	t.Log(now.line())

	var all []result
	file := harness.Source(t, "out", "bench.json")
	if text, err := os.ReadFile(file); !errors.Is(err, fs.ErrNotExist) {
		harness.Must(t, err)
		all = harness.Decode[[]result](t, string(text))
	}
	if i := slices.IndexFunc(all, func(old result) bool { return old.What == r.What }); i >= 0 {
		all[i] = now
	} else {
		all = append(all, now)
	}
	table := "| What | Kiln | Beside | Ratio | Must | Aim | Verdict | Runs | Load |\n|---|---|---|---|---|---|---|---|---|\n"
	for _, r := range all {
		table += r.line() + "\n"
	}
	text, err := json.MarshalIndent(all, "", "  ")
	harness.Must(t, cmp.Or(err, os.MkdirAll(harness.Source(t, "out"), 0o755)))
	harness.Must(t, errors.Join(os.WriteFile(file, text, 0o644), os.WriteFile(harness.Source(t, "out", "bench.md"), []byte(table), 0o644)))
}

func (r row) verdict(figure float64) string {
	switch {
	case figure <= r.Aim:
		return "aim reached"
	case figure <= r.Must:
		return "reached"
	case r.Must > 0:
		return "FALLS SHORT"
	}
	return ""
}

func (r result) line() string {
	limit := func(v float64) string {
		switch {
		case v == 0:
			return ""
		case r.Ratio && v < 0.5:
			return fmt.Sprintf("%.3g× less", 1/v)
		case r.Ratio:
			return fmt.Sprintf("%.3g×", v)
		}
		return fmt.Sprintf("%.4g", v)
	}
	var beside, ratio, loaded string
	if r.Beside.Name != "" {
		beside = r.Beside.Name + ": " + r.Beside.cell(r.Metric)
	}
	if r.Ratio {
		ratio = limit(r.Figure)
	}
	if l, ok := r.Kiln.median(load); ok {
		loaded = fmt.Sprintf("%.1f", l)
	}
	cells := []string{r.What, r.Kiln.cell(r.Metric), beside, ratio, limit(r.Must), limit(r.Aim), r.Verdict, fmt.Sprint(len(r.Kiln.Samples)), loaded}
	return "| " + strings.Join(cells, " | ") + " |"
}

func (s series) cell(m metric) string {
	v, _ := s.median(m)
	text := fmt.Sprintf("%.4g %s", v, m)
	if used, ok := s.median(cpu); ok && m == wall {
		text += fmt.Sprintf(" (%.4g %s)", used, cpu)
	}
	return text
}

func machine(t *testing.T) string {
	var kibibytes int
	scan(t, "/proc/meminfo", "MemTotal: %d", &kibibytes)
	info, err := os.ReadFile("/proc/cpuinfo")
	harness.Must(t, err)
	model := runtime.GOARCH
	if found := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); found != nil {
		model = string(found[1])
	}
	return fmt.Sprintf("%d × %s, %.0f GiB, %s", runtime.NumCPU(), model, float64(kibibytes)/(1<<20), runtime.Version())
}
