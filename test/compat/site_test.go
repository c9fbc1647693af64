package compat

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/rendezvous"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
)

// site is a rendezvous that runs.
type site struct {
	release
	state *keyring.Keyring
	url   string
	stop  func()
	// machines is the file that has the certificates of its nodes.
	machines string
}

// serve takes an empty manifest for a folder that must have stored its own.
func (r release) serve(dir string, m manifests.Manifest, now func() time.Time) site {
	st, err := keyring.Load(dir, m)
	r.check(err)
	etcd, err := store.Open(store.Config{Dir: st.StoreDir(), ID: strings.TrimPrefix(st.Pin(), "sha256:")[:16]})
	r.check(err)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		ended <- rendezvous.Serve(ctx, rendezvous.Options{
			State: st, Manifest: m, Store: etcd, Replace: etcd.Replace, Listener: listener, Lease: 2 * time.Minute, Now: now, Log: slog.New(slog.DiscardHandler),
		})
	}()
	s := site{r, st, "https://" + listener.Addr().String(), sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			r.Error(err)
		}
		etcd.Close()
	}), "machines.json"}
	r.Cleanup(s.stop)
	return s
}

// pack keeps a state folder small: etcd's log is 64 MB, nearly all zeros.
func (r release) pack(name, dir string) {
	file := must(os.Create(r.path(name)))
	packed := must(zstd.NewWriter(file))
	archive := tar.NewWriter(packed)
	r.check(errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), packed.Close(), file.Close()))
}

func (r release) unpack(name string) (dir string) {
	file := must(os.Open(r.path(name)))
	defer file.Close()
	unpacked := must(zstd.NewReader(file))
	defer unpacked.Close()
	dir = r.TempDir()
	for archive := tar.NewReader(unpacked); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		r.check(err)
		if path := filepath.Join(dir, h.Name); h.Typeflag == tar.TypeDir {
			r.check(os.Mkdir(path, 0o700))
		} else {
			out := must(os.Create(path))
			_, err := io.Copy(out, archive)
			r.check(errors.Join(err, out.Close()))
		}
	}
}
