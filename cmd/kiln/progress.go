package main

import (
	"io"

	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
)

// watchBuild returns the hooks for a build, and the function that ends the watch.
func watchBuild(w io.Writer) (source.Progress, func()) {
	s := display.On(w).Steps()
	return source.Progress{Phase: s.Phase, Note: s.Note, Warn: s.Warn, Count: s.Count, Task: s.Task}, s.Close
}
