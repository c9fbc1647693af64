package gobuild

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

func TestCollectionIsLazyOnlyWithMemoryToSpare(t *testing.T) {
	const plenty, tight = "MemTotal: 33000000 kB\nMemAvailable:   16000000 kB\n", "2147483648\n"
	for name, c := range map[string]struct {
		files   map[string]string
		environ []string
		lazy    bool
	}{
		"plenty":           {files: map[string]string{"proc/meminfo": plenty, "proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"}, lazy: true},
		"not Linux":        {},
		"in use":           {files: map[string]string{"proc/meminfo": "MemTotal: 33000000 kB\nMemAvailable: 3000000 kB\n"}},
		"a cgroup above":   {files: map[string]string{"proc/meminfo": plenty, "proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/memory.max": tight}},
		"a v1 container":   {files: map[string]string{"proc/meminfo": plenty, "proc/self/cgroup": "4:memory:/docker/x\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": tight}},
		"many processors":  {files: map[string]string{"proc/meminfo": plenty}, environ: []string{"GOMAXPROCS=32"}},
		"the user's GOGC":  {files: map[string]string{"proc/meminfo": plenty}, environ: []string{"GOGC=50"}},
		"the user's limit": {files: map[string]string{"proc/meminfo": plenty}, environ: []string{"GOMEMLIMIT=1GiB"}},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := (Host{Environ: c.environ, Files: root}).lazyCollection(2); (got != nil) != c.lazy {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestCompilersHaveOneThreadOnlyWhereTwoBuildsFillTheProcessors(t *testing.T) {
	need.Tool(t, "go")
	defer runtime.SetDefaultGOMAXPROCS()
	for _, c := range []struct {
		processors, freeGiB int
		setting, want       string
	}{
		{2, 32, "", "GOMAXPROCS=1 GOFLAGS=-mod=readonly -p=2"},
		{2, 4, "", ""},
		{2, 32, "2", ""},
		{1, 32, "", ""},
		{8, 32, "", ""},
	} {
		runtime.GOMAXPROCS(c.processors)
		found, err := Find(t.Context(), Host{
			Environ: append(os.Environ(), "GOGC=", "GOMEMLIMIT=", "GOMAXPROCS="+c.setting),
			Files:   fstest.MapFS{"proc/meminfo": {Data: fmt.Appendf(nil, "MemAvailable: %d kB", c.freeGiB<<20)}},
		})
		must.Do(err)
		if got := strings.Join(found.threads, " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
