package component

import (
	"context"
	"fmt"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/layers/tree"
)

// licence returns a component's copyright file, or nothing for a replacement, whose terms Kiln cannot know.
func (s Resolver) licence(ctx context.Context, w Want, pin lock.Component, arch string) (tree.Content, error) {
	switch w.Source {
	case lock.SourceReplaced:
		return tree.Content{}, nil
	case lock.SourceUpstream, lock.SourceKiln:
		return tree.Bytes(fmt.Appendf(nil, "%s is under the Apache License 2.0, whose text is /usr/share/common-licenses/Apache-2.0.\n", w.Name)), nil
	}
	if digest, ok := pin.Licences[arch]; ok && s.Download.From != nil {
		text, err := s.Download.Fetch(ctx, download.File{SHA256: digest})
		if err != nil {
			err = fmt.Errorf("the licences of %s %s: %w", w.Name, w.Version, err)
		}
		return text, err
	}
	r := catalogue[w.Name].recipe(w.Version)
	key, err := pinnedKey("go licences 1", r, *pin.Go, arch)
	if err != nil {
		return tree.Content{}, err
	}
	text, err := cache.Memo(ctx, s.Cache, key, func() (text []byte, err error) {
		t, err := s.tool(w.Name, fmt.Sprintf("gathering the licences of %s %s", w.Name, w.Version))
		if err != nil {
			return nil, err
		}
		err = s.job(fmt.Sprintf("Gathering the licences of %s %s", w.Name, w.Version), func(job gobuild.Job) error {
			text, err = t.Licences(ctx, job, r, *pin.Go, arch)
			return err
		})
		return text, err
	})
	return tree.Bytes(text), err
}
