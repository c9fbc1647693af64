package component

import (
	"context"
	"runtime"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/layers/tree"
)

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
