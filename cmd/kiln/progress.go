package main

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/kiln/kiln/builder/source"
)

// buildProgress prints a line for each phase, and signs of life while one lasts.
type buildProgress struct {
	w io.Writer

	mu            sync.Mutex
	note          string
	started, said time.Time
}

// watchBuild returns the hooks for a build, and the function that ends the watch.
func watchBuild(w io.Writer) (source.Progress, func()) {
	p := &buildProgress{w: w, started: time.Now(), said: time.Now()}
	ticker, stop := time.NewTicker(time.Second), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case now := <-ticker.C:
				p.tick(now)
			case <-stop:
				return
			}
		}
	})
	return source.Progress{Phase: p.phase, Note: p.setNote, Warn: p.warn}, func() {
		ticker.Stop()
		close(stop)
		running.Wait()
	}
}

func (p *buildProgress) phase(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.note, p.started, p.said = "", time.Now(), time.Now()
	fmt.Fprintln(p.w, text)
}

func (p *buildProgress) setNote(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.note = text
}

func (p *buildProgress) warn(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fmt.Fprintln(p.w, "warning:", text)
}

func (p *buildProgress) tick(now time.Time) {
	const silence = 20 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.Sub(p.said) < silence {
		return
	}
	note := p.note
	if note == "" {
		note = "still working"
	}
	p.said = now
	fmt.Fprintf(p.w, "  %s: %s\n", now.Sub(p.started).Round(time.Second), note)
}
