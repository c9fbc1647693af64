package imagetar

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/manifests"
)

type files map[string]string

func (f files) tar() []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(f[name]))})
		_, _ = io.WriteString(w, f[name])
	}
	_ = w.Close()
	return b.Bytes()
}

// blob returns a descriptor with further fields.
func (f files) blob(content, fields string) string {
	d := digest.FromString(content)
	f["blobs/sha256/"+d.Encoded()] = content
	return fmt.Sprintf(`{"digest":%q,"size":%d%s}`, d, len(content), fields)
}

func config(arch string) string { return `{"os":"linux","architecture":"` + arch + `"}` }

func (f files) image(arch, fields string) string {
	return f.blob(`{"config":`+f.blob(config(arch), "")+`,"layers":[`+f.blob("layer", "")+`]}`, fields)
}

func (f files) index(entries ...string) files {
	f["oci-layout"], f["index.json"] = `{"imageLayoutVersion":"1.0.0"}`, `{"manifests":[`+strings.Join(entries, ",")+`]}`
	return f
}

func named(ref string) string {
	return `,"annotations":{"org.opencontainers.image.ref.name":"` + ref + `"}`
}

func platform(arch string) string { return `,"platform":` + config(arch) }

func docker(arch, tags string) files {
	return files{"manifest.json": `[{"Config":"c.json","RepoTags":[` + tags + `],"Layers":["l/layer.tar"]}]`, "c.json": config(arch), "./l/layer.tar": "layer"}
}

func oci(arch, ref string) files {
	f := files{}
	return f.index(f.image(arch, named(ref)))
}

// partial is what docker save makes of an image for two platforms, of which one was pulled.
func partial(has, lacks string) files {
	f := files{}
	return f.index(f.blob(`{"manifests":[`+files{}.image(lacks, platform(lacks))+","+f.image(has, platform(has))+`]}`,
		`,"annotations":{"io.containerd.image.name":"docker.io/library/app:v1","org.opencontainers.image.ref.name":"v1"}`))
}

func TestNames(t *testing.T) {
	both := files{}
	both.index(both.image("arm64", named("app:v1")), both.image("amd64", named("app:v1")))
	for want, f := range map[string]files{
		"docker.io/library/app:v1 docker.io/me/app:latest": docker("amd64", `"me/app","app:v1","index.docker.io/app:v1"`),
		"localhost/app:v1":          oci("amd64", "localhost/app:v1"),
		"example.com:5000/a:latest": oci("amd64", "example.com:5000/a"),
		"docker.io/library/app:v1":  partial("amd64", "arm64"),
		"docker.io/library/app:v1 ": both,
	} {
		if names, err := Copy(t.Context(), io.Discard, bytes.NewReader(f.tar()), "amd64"); err != nil || !slices.Equal(names, strings.Fields(want)) {
			t.Errorf("got %q, %v; want %s", names, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	noLayer, whole := docker("amd64", `"app:v1"`), oci("amd64", "app:v1").tar()
	delete(noLayer, "./l/layer.tar")
	zipped := fixture.Pipe(t, whole, "gzip")
	zipped[len(zipped)-6]++
	for _, c := range []struct {
		data []byte
		want string
	}{
		{nil, "not an archive of container images"},
		{fixture.Noise(5000), "not an archive of container images"},
		{files{"etc/passwd": "root"}.tar(), "not an archive of container images"},
		{files{"manifest.json": `{"name":"an extension"}`}.tar(), "not an archive of container images"},
		{whole[:515], "cut short"},
		{zipped, "cut short or damaged"},
		{noLayer.tar(), "lacks the layer"},
		{docker("amd64", "").tar(), "has no name"},
		{oci("amd64", "v1").tar(), "has no name"},
		{oci("amd64", "Not A:name").tar(), "cannot name an image"},
		{docker("arm64", `"app:v1"`).tar(), `app:v1 is for "linux/arm64", and the nodes are linux/amd64`},
		{oci("arm64", "app:v1").tar(), `is for "linux/arm64"`},
		{partial("arm64", "amd64").tar(), `is for "linux/arm64"`},
	} {
		if _, err := Copy(t.Context(), io.Discard, bytes.NewReader(c.data), "amd64"); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
	closed, err := os.Create(t.TempDir() + "/closed")
	fixture.Must(t, errors.Join(err, closed.Close()))
	if _, err := Copy(t.Context(), closed, bytes.NewReader(whole), "amd64"); !errors.Is(err, os.ErrClosed) || errors.Is(err, manifests.ErrInput) {
		t.Errorf("a copy that cannot be written: %v", err)
	}
}

func TestSkopeoReadsTheCopyOfWhatItWrote(t *testing.T) {
	layer, dir := fixture.File(t, files{"hello": "world"}.tar()), t.TempDir()
	for transport, compressor := range map[string]string{"docker-archive": "xz", "oci-archive": "zstd"} {
		saved := dir + "/" + transport
		fixture.Run(t, "skopeo", "copy", "tarball:"+layer, transport+":"+saved+":app:v1")
		inspect := func(path string) string { return fixture.Run(t, "skopeo", "inspect", "--config", transport+":"+path) }
		var image struct{ Architecture string }
		fixture.Must(t, json.Unmarshal([]byte(inspect(saved)), &image))

		var out bytes.Buffer
		names, err := Copy(t.Context(), &out, bytes.NewReader(fixture.Pipe(t, fixture.Read(t, saved), compressor)), image.Architecture)
		if err != nil || !slices.Equal(names, []string{"docker.io/library/app:v1"}) || inspect(fixture.File(t, out.Bytes())) != inspect(saved) {
			t.Errorf("%s: %q, %v", transport, names, err)
		}
		if !strings.Contains(out.String(), `"docker.io/library/app:v1"`) {
			t.Errorf("containerd would not find the full name in the %s", transport)
		}
	}
}

func FuzzCopy(f *testing.F) {
	for _, seed := range []files{docker("amd64", `"app:v1"`), oci("amd64", "app:v1"), partial("amd64", "arm64")} {
		f.Add(seed.tar())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var out bytes.Buffer
		names, err := Copy(t.Context(), &out, bytes.NewReader(data), "amd64")
		if err != nil {
			return
		}
		if again, err := Copy(t.Context(), io.Discard, &out, "amd64"); err != nil || !slices.Equal(again, names) {
			t.Errorf("%q, and in the copy %q, %v", names, again, err)
		}
	})
}
