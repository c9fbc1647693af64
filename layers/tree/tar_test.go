package tree

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"
)

// archive gives every file its own name as content, unless it states a size.
func archive(t *testing.T, headers ...tar.Header) *bytes.Buffer {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, h := range headers {
		if h.Typeflag == 0 && h.Size == 0 {
			h.Size = int64(len(h.Name))
		}
		if err := w.WriteHeader(&h); err != nil {
			t.Fatal(err)
		}
		_, _ = w.Write([]byte(h.Name))
	}
	_ = w.Close()
	return &b
}

func TestReadTarKeepsWhatARootNeeds(t *testing.T) {
	entries, err := ReadTar(archive(t,
		tar.Header{Name: "./", Typeflag: tar.TypeDir},
		tar.Header{Name: "./usr/su", Mode: 0o4755, Uid: 1, Gid: 42},
		tar.Header{Name: "./usr/again", Typeflag: tar.TypeLink, Linkname: "./usr/su"},
		tar.Header{Name: "./usr/link", Typeflag: tar.TypeSymlink, Linkname: "../etc/x"},
		tar.Header{Name: "null", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3},
	), "pkg", inMemory)
	if err != nil || paths(entries) != "/usr/su /usr/again /usr/link /null" {
		t.Fatal(paths(entries), err)
	}
	su, again, link, null := entries[0], entries[1], entries[2], entries[3]
	text, _ := again.Content.ReadAll()
	if su.Mode != 0o4755 || su.UID != 1 || su.GID != 42 || su.Origin != "pkg" || again.Target != "/usr/su" || string(text) != "./usr/su" ||
		link.Target != "../etc/x" || null.Kind != CharDevice || null.Minor != 3 {
		t.Errorf("%+v", entries)
	}
}

func TestReadTarRefuses(t *testing.T) {
	for want, headers := range map[string][]tar.Header{
		"must be relative": {{Name: "../x"}, {Name: "a/../../x"}, {Name: "/etc/passwd"}, {Name: "h", Typeflag: tar.TypeLink, Linkname: "../x"}},
		"leaves the tree": {
			{Name: "a/l", Typeflag: tar.TypeSymlink, Linkname: "../../x"},
			{Name: "a/l", Typeflag: tar.TypeSymlink, Linkname: "/../x"},
			{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "a/../.."},
		},
		"not an earlier file": {{Name: "h", Typeflag: tar.TypeLink, Linkname: "etc/shadow"}},
		"at most":             {{Name: "huge", Size: maxBytes + 1}},
		"unexpected EOF":      {{Name: "cut", Size: 4096}},
		"longer than":         {{Name: strings.Repeat("n", 300)}},
		"out of range":        {{Name: "f", Uid: 1 << 33}},
	} {
		for _, h := range headers {
			if _, err := ReadTar(archive(t, h), "pkg", inMemory); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "pkg: ") {
				t.Errorf("%.20s -> %s: got %v, want %q", h.Name, h.Linkname, err, want)
			}
		}
	}
}

type endless struct {
	block []byte
	at    int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.block[e.at:])
	e.at = (e.at + n) % len(e.block)
	return n, nil
}

func TestReadTarEndsAnEndlessArchive(t *testing.T) {
	var r io.Reader = &endless{block: archive(t, tar.Header{Name: "./", Typeflag: tar.TypeDir}).Bytes()[:512]}
	if _, err := ReadTar(r, "pkg", inMemory); err == nil || !strings.Contains(err.Error(), "at most 200000 entries") {
		t.Error(err)
	}
}

// inMemory is the Store for a few small files.
func inMemory(r io.Reader) (Content, error) {
	b, err := io.ReadAll(r)
	return Bytes(b), err
}
