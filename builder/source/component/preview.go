package component

import (
	"context"

	"github.com/kiln/kiln/builder/lock"
)

// Preview returns the pins that ObtainAll would, with those of Kiln's own programs, but for all digests of programs and files.
// It compiles nothing and downloads no program. It does resolve modules, which may call for a newer toolchain.
func (s Resolver) Preview(ctx context.Context, wants []Want, own []string, was map[string]lock.Component, self Self) (map[string]lock.Component, error) {
	pins := map[string]lock.Component{}
	for _, name := range own {
		if pins[name] = was[name]; was[name].Version != self.Version || was[name].Source != lock.SourceGo {
			pins[name] = lock.Component{Version: self.Version, Source: lock.SourceKiln}
		}
	}
	for _, w := range wants {
		pin := w.pin(was[w.Name])
		if w.Source == lock.SourceGo && pin.Go == nil {
			var err error
			if pin.Go, err = s.resolve(ctx, w, was[w.Name]); err != nil {
				return nil, err
			}
		}
		pins[w.Name] = pin
	}
	return pins, nil
}
