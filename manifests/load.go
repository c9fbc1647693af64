package manifests

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
)

// Limits on what is read. docs/reference/manifest.md states them.
const (
	maxBytes    = 2 << 20
	maxDepth    = 32
	maxValues   = 250_000
	maxMachines = 10_000
	maxProblems = 500
)

// Load reads, overrides and validates the manifest at path. Each of sets is
// path=value. If the content is at fault the error is Problems.
func Load(path string, sets []string) (Manifest, error) {
	doc, err := Open(path, sets)
	return doc.Manifest, err
}

// Parse is Load for a manifest in memory. Messages call it name.
func Parse(name string, data []byte, sets []string) (Manifest, error) {
	doc, err := reading{sets: sets}.parse(name, data)
	return doc.Manifest, err
}

// ParseInUse is OpenInUse for a manifest in memory.
func ParseInUse(name string, data []byte) (Document, error) {
	return reading{inUse: true}.parse(name, data)
}

// Document is a manifest that knows where each of its settings came from.
type Document struct {
	Manifest Manifest
	// Unread lists the secrets whose values OpenWithSecrets could not get.
	Unread Problems
	// Warnings are the settings that may be mistakes.
	Warnings Problems
	origins  map[keyPath]origin
}

// Open is Load for those who will ask where a setting came from.
func Open(path string, sets []string) (Document, error) { return OpenWithSecrets(path, sets, nil) }

// OpenWithSecrets is Open that, given an environment, also reads and checks the
// values of secrets. Those that are not to be had on this machine are no error.
func OpenWithSecrets(path string, sets []string, getenv func(string) string) (Document, error) {
	return reading{sets: sets, getenv: getenv}.open(path)
}

// OpenInUse is OpenWithSecrets for the work on a cluster that may be running with
// the manifest, which its Mistakes must not stop. They are among the Warnings.
func OpenInUse(path string, sets []string, getenv func(string) string) (Document, error) {
	return reading{sets: sets, getenv: getenv, inUse: true}.open(path)
}

// reading is how a manifest is read.
type reading struct {
	sets   []string
	getenv func(string) string
	inUse  bool
}

func (how reading) open(path string) (Document, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Document{}, Inputf("there is no manifest at %s; write one with kiln init, or name one with -f", path)
	}
	if err != nil {
		return Document{}, Inputf("reading the manifest: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if err != nil {
		return Document{}, Inputf("reading the manifest: %w; give -f a file such as cluster.yaml", err)
	}
	return how.parse(path, data)
}

func (how reading) parse(name string, data []byte) (Document, error) {
	r := newReport(name)
	text, ok := r.readText(name, data)
	if !ok {
		return Document{}, r.err()
	}
	root := source{report: r, file: name}.read(text)
	if root == nil || !root.isManifest(r) {
		return Document{}, r.err()
	}
	root = r.override(root, how.sets)
	if !r.knownVersion(root) {
		return Document{}, r.err()
	}

	m := defaults()
	decoder{report: r}.decode(reflect.ValueOf(&m).Elem(), root, "", r.origins[""].key)
	m.complete(r)
	m.check(r)
	var unread Problems
	if how.getenv != nil {
		unread = m.readSecrets(r, filepath.Dir(name), how.getenv)
	}
	m.checkCertificateValues(r)
	m.checkOwners(r)
	usable := how.inUse && len(r.problems) == 0
	m.checkPassedOn(r)
	if err := r.err(); err != nil && !usable {
		return Document{}, err
	}
	return Document{m, unread, append(r.problems, r.warnings...), r.origins}, nil
}

func (v *value) isManifest(r *report) bool {
	const remedy = "a manifest begins with apiVersion: " + APIVersion + " and a name, and kiln init writes one"
	switch {
	case v.isNull():
		r.fail("", "is empty; "+remedy)
	case v.kind == kindScalar, v.kind == kindList:
		r.fail("", "holds %s, not settings; "+remedy, v.describe())
	}
	return v.kind == kindMap
}

// knownVersion stops at another format, whose keys would each draw a message.
func (r *report) knownVersion(root *value) bool {
	v := root.get("apiVersion")
	if v.kind != kindScalar || v.isNull() || v.text == APIVersion {
		return true
	}
	r.failAt(v.at, pathOf("apiVersion"), "this release reads %s, not %s; correct it, or use a newer kiln for a newer manifest", APIVersion, quote(v.text))
	return false
}
