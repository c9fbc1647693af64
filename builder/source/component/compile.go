package component

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/layers/tree"
)

// tool finds the go command, or says what it was wanted for.
func (s Resolver) tool(component, purpose string) (*gobuild.Tool, error) {
	if s.Download.From != nil {
		return nil, fmt.Errorf("%s: %w", purpose, s.Download.Refusal())
	}
	t, err := s.Go()
	if errors.Is(err, gobuild.ErrNoGo) {
		remedy := "install Go, or point KILN_CACHE at the cache of a build from the same lock"
		if component != Boot && component != Rendezvous {
			remedy += ", or set image.source to upstream"
		}
		return nil, fmt.Errorf("%s needs Go, and %w; %s", purpose, err, remedy)
	}
	return t, err
}

// job gives work a folder, and removes it afterwards.
func (s Resolver) job(title string, work func(gobuild.Job) error) error {
	dir, err := s.Cache.TempDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	count, end := s.Task.Start(meter.Task{Title: title})
	err = work(gobuild.Job{Dir: dir, Count: count})
	end(err)
	if err != nil && s.Download.Offline {
		err = fmt.Errorf("%w\n--offline keeps the go command to its module cache", err)
	}
	return err
}

func (s Resolver) resolve(ctx context.Context, w Want, was lock.Component) (*lock.GoPins, error) {
	t, err := s.tool(w.Name, fmt.Sprintf("locking %s %s", w.Name, w.Version))
	if err != nil {
		return nil, err
	}
	toolchain := t.Version()
	if was.Go != nil && was.Version == w.Version {
		// Only the recipe has changed, which is no reason to move the toolchain.
		toolchain = was.Go.Toolchain
	}
	r := catalogue[w.Name].recipe(w.Version)
	pins, err := cache.Memo(ctx, s.Cache, fmt.Sprintln("go modules", r.Digest(), toolchain, runtime.Version()), func() (pins lock.GoPins, err error) {
		err = s.job(fmt.Sprintf("Resolving the Go modules of %s %s", w.Name, w.Version), func(job gobuild.Job) error {
			pins, err = t.Resolve(ctx, job, r, toolchain)
			return err
		})
		return pins, err
	})
	return &pins, err
}

// pinnedKey is the cache's key for something made from a recipe's pinned modules.
func pinnedKey(what string, r gobuild.Recipe, pins lock.GoPins, arch string) (string, error) {
	pinned, err := json.Marshal(pins)
	return fmt.Sprintln(what, r.Digest(), arch, lock.Digest(tree.Bytes(pinned).SHA256)), err
}

// compile needs no go command for programs that it has compiled before.
func (s Resolver) compile(ctx context.Context, w Want, pins lock.GoPins, arch string) (map[string]tree.Content, error) {
	r := catalogue[w.Name].recipe(w.Version)
	key, err := pinnedKey("go programs", r, pins, arch)
	if err != nil {
		return nil, err
	}
	return s.once(ctx, key, func() (map[string]tree.Content, error) {
		t, err := s.tool(w.Name, fmt.Sprintf("%s %s for %s is not in the cache; compiling it", w.Name, w.Version, arch))
		if err != nil {
			return nil, err
		}
		// Kubernetes is half the work. The others go one by one, since they have packages in common.
		if beside := w.Name == Kubernetes && t.HasRoomForTwo(); s.compiling != nil && !beside {
			if err := s.compiling.Acquire(ctx, 1); err != nil {
				return nil, err
			}
			defer s.compiling.Release(1)
		}
		programs := map[string]tree.Content{}
		return programs, s.job(fmt.Sprintf("Compiling %s %s for %s", w.Name, w.Version, arch), func(job gobuild.Job) error {
			paths, err := t.Compile(ctx, job, r, pins, arch)
			for name, path := range paths {
				if programs[name], err = s.Cache.PutFile(path); err != nil {
					break
				}
			}
			return err
		})
	})
}

// once is a memo of programs. Each is a blob of its own, under the digest that the lock names.
func (s Resolver) once(ctx context.Context, key string, produce func() (map[string]tree.Content, error)) (map[string]tree.Content, error) {
	s.Note("waiting for another build that shares the cache")
	defer s.Note("")
	return s.Cache.Blobs(ctx, key, func() (map[string]tree.Content, error) {
		s.Note("")
		return produce()
	})
}

// Helm returns the program that renders charts, for this machine, and its pin. was may be nil.
func (s Resolver) Helm(ctx context.Context, was *lock.Helm) (tree.Content, *lock.Helm, error) {
	w := Want{Name: helm, Version: "4.3.2", Source: lock.SourceGo}
	pin := was
	if was == nil || was.Recipe != w.recipe() {
		modules, err := s.resolve(ctx, w, lock.Component{})
		if err != nil {
			return tree.Content{}, nil, err
		}
		pin = &lock.Helm{Version: w.Version, Recipe: w.recipe(), Go: *modules}
	}
	programs, err := s.compile(ctx, w, pin.Go, runtime.GOOS+"/"+runtime.GOARCH)
	return programs[helm], pin, err
}
