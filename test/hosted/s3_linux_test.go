//go:build cluster

package hosted

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/rhnvrm/simples3"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

const (
	gateway     = "198.18.0.1"
	s3Address   = gateway + ":8333"
	s3AccessKey = "BACKUPS"
	s3SecretKey = "not/a+secret"
	prefix      = "of/hosted/"
)

type storage struct{ *simples3.S3 }

// serveS3 runs SeaweedFS inside the lab's closed network. It checks each request's signature.
func serveS3(c cluster) storage {
	dir, network := c.t.TempDir(), c.Network()
	config := filepath.Join(dir, "s3.json")
	harness.Must(c.t, os.WriteFile(config, fmt.Appendf(nil,
		`{"identities": [{"name": "kiln", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "Write", "List"]}]}`, s3AccessKey, s3SecretKey), 0o600))
	server := exec.Command(need.Tool(c.t, "weed"), "server", "-dir", dir, "-ip", "127.0.0.1", "-master.volumeSizeLimitMB", "64", "-volume.max", "20",
		"-s3", "-s3.ip.bind", gateway, "-s3.config", config, "-s3.localSocket", filepath.Join(dir, "s3"), "-filer.localSocket", filepath.Join(dir, "filer"))
	server.Dir = dir
	harness.Must(c.t, harness.Inside(network, server.Start))
	c.t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})

	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, address string) (conn net.Conn, err error) {
		err = harness.Inside(network, func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp4", address)
			return err
		})
		return conn, err
	}}
	s := storage{simples3.New("us-east-1", s3AccessKey, s3SecretKey).SetEndpoint("http://" + s3Address).SetClient(&http.Client{Transport: transport})}
	// The server takes a while to start, which the cluster's next stages need not wait for.
	var creating sync.WaitGroup
	c.t.Cleanup(creating.Wait)
	creating.Go(func() {
		for ; c.t.Context().Err() == nil; time.Sleep(time.Second) {
			if _, err := s.CreateBucket(simples3.CreateBucketInput{Bucket: "backups"}); err == nil {
				return
			}
		}
	})
	return s
}

func (s storage) list(t *testing.T) (names []string) {
	listed, err := s.List(simples3.ListInput{Bucket: "backups", Prefix: prefix})
	harness.Must(t, err)
	for _, object := range listed.Objects {
		names = append(names, path.Base(object.Key))
	}
	return names
}

func (s storage) get(t *testing.T, name string) []byte {
	body, err := s.FileDownload(simples3.DownloadInput{Bucket: "backups", ObjectKey: prefix + name})
	harness.Must(t, err)
	defer body.Close()
	return must.Get(io.ReadAll(body))
}
