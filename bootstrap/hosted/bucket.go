package hosted

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rhnvrm/simples3"
	"golang.org/x/net/http/httpproxy"

	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// bucket is a folder of an S3 bucket.
type bucket struct {
	s3           *simples3.S3
	name, prefix string
}

// within gives the library's requests a context, which it has no place for.
type within struct {
	ctx  context.Context
	next http.RoundTripper
}

// RoundTrip implements http.RoundTripper.
func (w within) RoundTrip(r *http.Request) (*http.Response, error) {
	return w.next.RoundTrip(r.WithContext(w.ctx))
}

func newBucket(ctx context.Context, job protocol.BackupJob) (b bucket, err error) {
	u, err := url.Parse(job.S3.URL)
	if err != nil {
		return b, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return b, err
	}
	roots.AppendCertsFromPEM([]byte(job.S3.CA))
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true, TLSHandshakeTimeout: time.Minute, ResponseHeaderTimeout: 2 * time.Minute,
	}
	if job.Proxy != nil {
		proxies := httpproxy.Config{HTTPProxy: job.Proxy["HTTP_PROXY"], HTTPSProxy: job.Proxy["HTTPS_PROXY"], NoProxy: job.Proxy["NO_PROXY"]}
		transport.Proxy = func(r *http.Request) (*url.URL, error) { return proxies.ProxyFunc()(r.URL) }
	}
	b.name, b.prefix, _ = strings.Cut(strings.TrimPrefix(u.Path, "/")+"/", "/")
	b.s3 = simples3.New(job.S3.Region, job.Secrets.Password(job.S3.AccessKey), job.Secrets.Password(job.S3.SecretKey)).
		SetEndpoint(u.Scheme + "://" + u.Host).SetClient(&http.Client{Transport: within{ctx, transport}})
	return b, nil
}

// upload holds one part in memory at a time. The object appears only once it is whole.
func (b bucket) upload(local string) (err error) {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	key := b.prefix + filepath.Base(local)
	begun, err := b.s3.InitiateMultipartUpload(simples3.InitiateMultipartUploadInput{Bucket: b.name, ObjectKey: key})
	if err != nil {
		return err
	}
	whole := simples3.CompleteMultipartUploadInput{Bucket: b.name, ObjectKey: key, UploadID: begun.UploadID}
	for offset := int64(0); err == nil && offset < info.Size(); offset += simples3.MinPartSize {
		size := min(simples3.MinPartSize, info.Size()-offset)
		var part simples3.UploadPartOutput
		part, err = b.s3.UploadPart(simples3.UploadPartInput{
			Bucket: b.name, ObjectKey: key, UploadID: begun.UploadID, PartNumber: len(whole.Parts) + 1, Body: io.NewSectionReader(file, offset, size), Size: size,
		})
		whole.Parts = append(whole.Parts, simples3.CompletedPart{PartNumber: part.PartNumber, ETag: part.ETag})
	}
	if err == nil {
		_, err = b.s3.CompleteMultipartUpload(whole)
	}
	if err != nil {
		// The parts would be paid for.
		_ = b.s3.AbortMultipartUpload(simples3.AbortMultipartUploadInput{Bucket: b.name, ObjectKey: key, UploadID: begun.UploadID})
		return err
	}
	// S3 may report a failure to complete inside an answer of 200.
	if names, err := b.list(filepath.Base(local)); err != nil || len(names) == 0 {
		return errors.Join(errors.New("the bucket does not list the backup that was sent"), err)
	}
	return nil
}

func (b bucket) list(prefix string) (names []string, _ error) {
	objects, failure := b.s3.ListAll(simples3.ListInput{Bucket: b.name, Prefix: b.prefix + prefix, Delimiter: "/"})
	for object := range objects {
		names = append(names, path.Base(object.Key))
	}
	slices.Sort(names)
	return names, failure()
}

// prune deletes the oldest of the backups that are named as in the folder.
func (b bucket) prune(like backup.Folder, keep int, newest time.Time) error {
	names, err := b.list(like.Cluster + "-")
	if err != nil {
		return err
	}
	for _, old := range like.SurplusOf(like.Times(names), keep, newest) {
		err = errors.Join(err, b.s3.FileDelete(simples3.DeleteInput{Bucket: b.name, ObjectKey: b.prefix + filepath.Base(old)}))
	}
	return err
}
