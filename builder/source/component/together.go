package component

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/gobuild"
)

// ObtainAll is Obtain for each want, and returns the components and their pins by name. Those from Go resolve
// their modules all at once, and with memory to spare Kubernetes compiles beside the rest, so that no core waits.
func (s Resolver) ObtainAll(ctx context.Context, wants []Want, was map[string]lock.Component, arch string) (map[string]Obtained, map[string]lock.Component, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	got, pins, errs := make([]Obtained, len(wants)), make([]lock.Component, len(wants)), make([]error, len(wants))
	var together []int
	for i, w := range wants {
		if w.Source == lock.SourceGo && !s.Download.Offline {
			together = append(together, i)
			continue
		}
		var err error
		if got[i], pins[i], err = s.Obtain(ctx, w, was[w.Name], arch); err != nil {
			return nil, nil, err
		}
	}

	s.compiling = semaphore.NewWeighted(1)
	progress := &sharedProgress{phase: s.Phase, note: s.Note, notes: map[string]string{}}
	var running sync.WaitGroup
	for _, i := range together {
		w, s := wants[i], s
		s.Phase, s.Note = progress.announce, func(text string) { progress.say(w.Name, text) }
		running.Go(func() {
			defer s.Note("")
			got[i], pins[i], errs[i] = s.Obtain(ctx, w, was[w.Name], arch)
			// Without Go all fail at once, and the error should not depend on which is quickest.
			if errs[i] != nil && !errors.Is(errs[i], gobuild.ErrNoGo) {
				cancel()
			}
		})
	}
	running.Wait()
	if err := firstFailure(errs); err != nil {
		return nil, nil, err
	}

	components, locked := map[string]Obtained{}, map[string]lock.Component{}
	for i, w := range wants {
		components[w.Name], locked[w.Name] = got[i], pins[i]
	}
	return components, locked, nil
}

// firstFailure passes over work that was only stopped because other work failed.
func firstFailure(errs []error) error {
	for _, err := range errs {
		if err != nil && !errors.Is(err, context.Canceled) {
			return err
		}
	}
	return cmp.Or(errs...)
}

// A sharedProgress reports several components' progress as one, a call at a time.
type sharedProgress struct {
	mu          sync.Mutex
	phase, note func(string)
	notes       map[string]string
}

func (c *sharedProgress) announce(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase(text)
}

func (c *sharedProgress) say(component, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notes[component] = text
	var all []string
	for _, name := range slices.Sorted(maps.Keys(c.notes)) {
		if c.notes[name] != "" {
			all = append(all, name+": "+c.notes[name])
		}
	}
	c.note(strings.Join(all, "; "))
}
