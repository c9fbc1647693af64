package bundle

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
)

// Target is a place in a registry.
type Target struct {
	// Prefix is HOST or HOST/PATH.
	Prefix string
	Access oci.Access
}

// Open returns a repository below the prefix.
func (t Target) Open(name string) (*oci.Repository, error) {
	ref, err := oci.ParseReference(t.Prefix + "/" + name)
	if err != nil {
		return nil, err
	}
	return oci.NewRepository(ref, t.Access)
}

// Push verifies the bundle and loads it into a registry, which may stand in for
// its base. Nothing is sent unless all of it can be. The OS image's tag moves last.
// It returns the digest that this tag has, which is not the entry's if the registry needs a wrapper.
func (f *File) Push(ctx context.Context, to Target, key *cosign.PublicKey, t *oci.Transfer, phase, warn func(string)) (image digest.Digest, err error) {
	// A wrong password should not be found only after a long read.
	inputs, err := to.Open(InputsRepository)
	if err == nil {
		_, err = inputs.Has(ctx, v1.Descriptor{Digest: f.ID})
	}
	if err != nil {
		return "", err
	}
	phase("Verifying " + f.Path)
	if _, err := f.check(ctx, key, &oci.Transfer{Progress: t.Progress}); err != nil {
		return "", err
	}
	sources := make([]borrowing, len(f.Entries))
	for i, e := range f.Entries {
		if sources[i], err = f.locate(ctx, e, to); err != nil {
			return "", err
		}
	}
	for i, e := range f.Entries {
		if e.Kind == Signature {
			continue // It goes with its image, and joins the signatures that are there.
		}
		phase("Pushing " + e.Name())
		dst, err := to.Open(e.Repository)
		if err != nil {
			return "", err
		}
		root, err := oci.Get(ctx, sources[i], e.Digest.String())
		if err != nil {
			return "", err
		}
		switch e.Kind {
		case Image:
			image, err = artifact.Push{Transfer: t, From: sources[i], To: dst, Warn: warn}.Run(ctx, root, e.Tag)
		case Inputs:
			if root, err = t.CopyOrWrap(ctx, sources[i], dst, root); err == nil {
				err = dst.PutManifest(ctx, e.Tag, root)
			}
		default:
			// A registry may collect what has no tag.
			err = t.Copy(ctx, sources[i], dst, root, cmp.Or(e.Tag, "digest-"+e.Digest.Encoded()))
		}
		if err != nil {
			return "", err
		}
	}
	return image, nil
}

// borrowing reads from the registry what a bundle leaves to its base.
type borrowing struct {
	repository
	lenders map[digest.Digest]*oci.Repository
}

func (b borrowing) Blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	if lender, ok := b.lenders[d.Digest]; ok {
		return lender.Blob(ctx, d)
	}
	return b.repository.Blob(ctx, d)
}

// locate finds in the registry each blob of an entry that no file holds.
func (f *File) locate(ctx context.Context, e Entry, to Target) (borrowing, error) {
	b := borrowing{repository{f, e.Repository}, map[digest.Digest]*oci.Repository{}}
	_, blobs, err := f.walk(ctx, e)
	if err != nil {
		return b, err
	}
	var lenders []*oci.Repository
	for _, name := range append([]string{e.Repository}, e.borrows...) {
		lender, err := to.Open(name)
		if err != nil {
			return b, err
		}
		lenders = append(lenders, lender)
	}
	for _, d := range blobs {
		blob, _ := f.find(d.Digest)
		for i := 0; blob == nil && b.lenders[d.Digest] == nil; i++ {
			if i == len(lenders) {
				return b, f.lacksBase(fmt.Sprintf("%s lacks that one, so push it first or give it with --base", to.Prefix))
			}
			if there, err := lenders[i].Has(ctx, d); err != nil {
				return b, err
			} else if there {
				b.lenders[d.Digest] = lenders[i]
			}
		}
	}
	return b, nil
}
