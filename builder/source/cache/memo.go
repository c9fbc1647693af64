package cache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"os"
	"runtime/debug"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/layers/tree"
)

// Recall returns what Remember stored under a key. A damaged value is a miss.
func (c *Cache) Recall(key string) ([]byte, bool) {
	path := c.keyPath("memos", key)
	b, err := os.ReadFile(path)
	if err != nil || len(b) < sha256.Size || !bytes.Equal(b[:sha256.Size], seal(key, b[sha256.Size:])) {
		return nil, false
	}
	if info, err := os.Stat(path); err == nil {
		markUsed(path, info)
	}
	return b[sha256.Size:], true
}

// Remember stores a value under a key, which must name all that the value
// depends on, the version of the code that made it included.
func (c *Cache) Remember(key string, value []byte) error {
	return c.commit(func(f *os.File) (string, error) {
		_, err := f.Write(append(seal(key, value), value...))
		return c.keyPath("memos", key), err
	})
}

// seal covers the key too, so that a file under the wrong name is not believed.
func seal(key string, value []byte) []byte {
	sum := sha256.Sum256([]byte(key))
	h := sha256.New()
	h.Write(sum[:])
	h.Write(value)
	return h.Sum(nil)
}

// once returns the stored result if it can be used, and otherwise makes it
// under the key's lock, so that two builds at once do the work once. A result
// always passes through its stored form: a first build sees what later ones will.
func once[T any](ctx context.Context, c *Cache, key string, decode func([]byte) (T, bool), produce func() ([]byte, error)) (T, error) {
	recall := func() (result T, ok bool) {
		if b, ok := c.Recall(key); ok {
			return decode(b)
		}
		return result, false
	}
	result, ok := recall()
	if ok {
		return result, nil
	}
	unlock, err := c.Lock(ctx, key)
	if err != nil {
		return result, err
	}
	defer unlock()
	if result, ok := recall(); ok {
		return result, nil
	}
	b, err := produce()
	if err != nil {
		return result, err
	}
	if result, ok = decode(b); !ok {
		return result, &damageError{c.keyPath("memos", key)}
	}
	return result, c.Remember(key, b)
}

// Memo runs produce only if no earlier run under the key was stored. The result
// is kept as JSON.
func Memo[T any](ctx context.Context, c *Cache, key string, produce func() (T, error)) (T, error) {
	decode := func(b []byte) (v T, ok bool) {
		err := json.Unmarshal(b, &v)
		return v, err == nil
	}
	return once(ctx, c, "json "+key, decode, func() ([]byte, error) {
		v, err := produce()
		if err != nil {
			return nil, err
		}
		return json.Marshal(v)
	})
}

// blobRef is how a memo names a blob. The size shows a cut file without reading it.
type blobRef struct {
	SHA256 lock.Digest
	Size   int64
}

func (c *Cache) follow(ref blobRef) (tree.Content, bool) {
	content, ok := c.Get(ref.SHA256)
	return content, ok && content.Size == ref.Size
}

// Blob is Memo for a step that writes one stream of bytes.
func (c *Cache) Blob(ctx context.Context, key string, produce func(io.Writer) error) (tree.Content, error) {
	decode := func(b []byte) (tree.Content, bool) {
		var ref blobRef
		if json.Unmarshal(b, &ref) != nil {
			return tree.Content{}, false
		}
		return c.follow(ref)
	}
	return once(ctx, c, "blob "+key, decode, func() ([]byte, error) {
		content, err := c.write(func(w *blobWriter) error { return produce(w) })
		if err != nil {
			return nil, err
		}
		return json.Marshal(blobRef{content.SHA256, content.Size})
	})
}

// Blobs is Memo for a step that puts several blobs into the cache, and names them.
func (c *Cache) Blobs(ctx context.Context, key string, produce func() (map[string]tree.Content, error)) (map[string]tree.Content, error) {
	decode := func(b []byte) (map[string]tree.Content, bool) {
		var refs map[string]blobRef
		ok := json.Unmarshal(b, &refs) == nil
		blobs := map[string]tree.Content{}
		for name, ref := range refs {
			if blobs[name], ok = c.follow(ref); !ok {
				break
			}
		}
		return blobs, ok
	}
	// With a prefix to the key, every existing cache would compile Kubernetes again.
	return once(ctx, c, key, decode, func() ([]byte, error) {
		blobs, err := produce()
		if err != nil {
			return nil, err
		}
		refs := map[string]blobRef{}
		for name, content := range blobs {
			refs[name] = blobRef{content.SHA256, content.Size}
		}
		return json.Marshal(refs)
	})
}

// ModuleVersion is that of a module in this program, for the key of what it makes.
func ModuleVersion(path string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == path {
				return module.Version
			}
		}
	}
	return ""
}
