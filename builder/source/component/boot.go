package component

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/mod/module"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

func ownProgram(name string) gobuild.Program {
	return gobuild.Program{Name: name, Package: "./cmd/" + name}
}

// Own lists the programs of an image that come with Kiln, and that the wants do not replace.
func Own(img manifests.Image, wants []Want) []string {
	names := []string{Boot}
	if slices.Contains(img.Layers, manifests.RendezvousLayer) {
		names = append(names, Rendezvous)
	}
	return slices.DeleteFunc(names, func(name string) bool { return slices.ContainsFunc(wants, func(w Want) bool { return w.Name == name }) })
}

// WantOwn finds the kiln-boot or kiln-rendezvous that belongs to the running Kiln. The two speak
// one protocol and lay out one image, so that of another Kiln never stands in.
func (s Resolver) WantOwn(ctx context.Context, name string, self Self, was lock.Component, arch string) (Want, error) {
	w := Want{Name: name, Version: self.Version, Source: lock.SourceKiln}
	fromModule := Want{Name: name, Version: self.Version, Source: lock.SourceGo}
	if was.Version == self.Version && was.Source == lock.SourceGo {
		return fromModule, nil
	}
	path, missing := self.beside(name, arch)
	if missing == nil {
		var err error
		w.local, err = s.storeSmall(path)
		return w, err
	}
	if digest, ok := was.Programs[arch][name]; ok && was.Version == self.Version && s.Download.From != nil {
		var err error
		w.local, err = s.Download.Fetch(ctx, download.File{SHA256: digest})
		return w, err
	}
	if checkout, ok := checkoutAround(filepath.Dir(self.Executable)); ok {
		var err error
		w.local, err = s.bootFrom(ctx, name, checkout, arch)
		return w, err
	}
	// Development builds that differ share a version.
	if program, ok := s.Cache.Get(was.Programs[arch][name]); ok && was.Version == self.Version && self.Published {
		w.local = program
		return w, nil
	}
	if !self.Published {
		return w, missing
	}
	var err error
	w.local, err = s.bootOfRelease(ctx, name, self, arch)
	switch {
	case err == nil || ctx.Err() != nil:
		return w, err
	case was.Version != self.Version && self.Boots == "" && errors.Is(err, gobuild.ErrToolchain):
		// Pinned like any other component, it can be compiled with whatever Go the lock names. A packed kiln had better get its own back.
		s.Phase("The Go that compiled this release is not available here, so the lock gets a " + name + " of its own")
		return fromModule, nil
	}
	return w, fmt.Errorf("%w\nNor could it be compiled: %w", missing, err)
}

// bootOfRelease compiles the program that the release's archives hold.
func (s Resolver) bootOfRelease(ctx context.Context, name string, self Self, arch string) (tree.Content, error) {
	programs, err := s.once(ctx, fmt.Sprintln(name, "of", self.Version, self.Sum, arch), func() (map[string]tree.Content, error) {
		t, err := s.tool(name, "compiling "+name+" for "+arch)
		if err != nil {
			return nil, err
		}
		programs := map[string]tree.Content{}
		return programs, s.job(fmt.Sprintf("Compiling %s %s for %s", name, self.Version, arch), func(job gobuild.Job) error {
			path, err := t.CompileRelease(ctx, job, module.Version{Path: gobuild.KilnModule, Version: "v" + self.Version}, self.Sum, ownProgram(name), arch)
			if err == nil {
				programs[name], err = s.Cache.PutFile(path)
			}
			return err
		})
	})
	return programs[name], err
}

// storeSmall spares the write when the cache has the file, as it nearly always does.
func (s Resolver) storeSmall(path string) (tree.Content, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return tree.Content{}, err
	}
	program := tree.Bytes(data)
	if _, ok := s.Cache.Get(program.SHA256); !ok {
		_, err = s.Cache.PutFile(path)
	}
	return program, err
}

func (s Resolver) bootFrom(ctx context.Context, name, checkout, arch string) (program tree.Content, err error) {
	t, err := s.tool(name, "compiling "+name+" for "+arch)
	if err != nil {
		return program, err
	}
	err = s.job(fmt.Sprintf("Compiling %s for %s, from %s", name, arch, checkout), func(job gobuild.Job) error {
		path, err := t.CompileIn(ctx, job, checkout, ownProgram(name), arch)
		if err == nil {
			program, err = s.storeSmall(path)
		}
		return err
	})
	return program, err
}
