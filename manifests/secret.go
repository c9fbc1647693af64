package manifests

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Limits on secrets, which the rendezvous stores in one record. docs/reference/limits.md states them.
const (
	maxSecret  = 64 << 10
	maxSecrets = 512 << 10
)

// Secret says where a value is kept that must stay out of the manifest.
type Secret struct {
	// File is the file that holds the value, relative to the manifest.
	File string `json:"file,omitempty"`
	// Env is the environment variable that holds the value.
	Env string `json:"env,omitempty"`
}

// key names the secret in SecretValues and in messages.
func (s Secret) key() string {
	if s.Env != "" {
		return "env:" + s.Env
	}
	return "file:" + s.File
}

// SecretValues holds what Secrets stand for.
type SecretValues map[string][]byte

// Of returns a secret's value, or nil if it is not among these.
func (v SecretValues) Of(s Secret) []byte { return v[s.key()] }

// Password returns a secret's value without the line end that an editor adds.
func (v SecretValues) Password(s Secret) string { return strings.TrimRight(string(v.Of(s)), "\r\n") }

// secretUse is a setting that takes a Secret.
type secretUse struct {
	path keyPath
	Secret
	// controlPlane is set when no other machine needs it.
	controlPlane bool
}

// mapSecrets returns the cluster with each Secret replaced. It leaves c's maps and lists as they are.
func (c Cluster) mapSecrets(replace func(secretUse) Secret) Cluster {
	visit := func(s *Secret, controlPlane bool, p keyPath) {
		if *s != (Secret{}) {
			*s = replace(secretUse{pathOf("cluster") + p, *s, controlPlane})
		}
	}
	visit(&c.Proxy.Password, false, pathOf("proxy", "password"))
	visit(&c.Backup.S3.AccessKey, true, pathOf("backup", "s3", "accessKey"))
	visit(&c.Backup.S3.SecretKey, true, pathOf("backup", "s3", "secretKey"))
	c.Registries = overlay(c.Registries, nil)
	for _, host := range sortedKeys(c.Registries) {
		registry := c.Registries[host]
		visit(&registry.Password, false, pathOf("registries", host, "password"))
		c.Registries[host] = registry
	}
	c.APIServer = c.APIServer.mapSecrets(func(s *Secret, p keyPath) { visit(s, true, pathOf("apiServer")+p) })
	return c
}

func (c Cluster) secretUses() (uses []secretUse) {
	c.mapSecrets(func(u secretUse) Secret {
		uses = append(uses, u)
		return u.Secret
	})
	return uses
}

// SecretsFor returns the values that a Node needs, with or without an API server's.
func (m Manifest) SecretsFor(controlPlane bool) SecretValues {
	var values SecretValues
	for _, use := range m.Cluster.secretUses() {
		if value := m.Secrets.Of(use.Secret); value != nil && (controlPlane || !use.controlPlane) {
			values = overlay(values, SecretValues{use.key(): value})
		}
	}
	return values
}

// KeepSecrets returns the manifest with the earlier value of each secret that it has none for.
func (m Manifest) KeepSecrets(earlier SecretValues) Manifest {
	m.Secrets = overlay(earlier, m.Secrets)
	m.Secrets = m.SecretsFor(true)
	return m
}

// RequireSecrets fails unless the manifest holds a usable value of every Secret in it.
func (m Manifest) RequireSecrets() error {
	uses := m.Cluster.secretUses()
	if i := slices.IndexFunc(uses, func(u secretUse) bool { return len(m.Secrets.Of(u.Secret)) == 0 }); i >= 0 {
		return Inputf("%s has no value; make %s readable to kiln", uses[i].path, uses[i].key())
	}
	// A certificate and its key may have come at different times.
	r := newReport("the manifest")
	m.checkCertificateValues(r)
	return r.err()
}

// Portable returns the manifest with its secrets' files and its add-ons named so that a copy in
// another folder finds them. dir is absolute and is the manifest's folder.
func (m Manifest) Portable(dir string) Manifest {
	m.Cluster = m.Cluster.mapSecrets(func(u secretUse) Secret {
		m.Secrets = overlay(m.Secrets, SecretValues{u.from(dir).key(): m.Secrets.Of(u.Secret)})
		return u.from(dir)
	})
	m.Secrets = m.SecretsFor(true)
	m.Image.Addons = slices.Clone(m.Image.Addons)
	for i, item := range m.Image.Addons {
		if KindOfLayer(item) == LayerFolder && !filepath.IsAbs(item) {
			m.Image.Addons[i] = filepath.Join(dir, item)
		}
	}
	return m
}

func (s Secret) from(dir string) Secret {
	if s.File != "" && !filepath.IsAbs(s.File) {
		s.File = filepath.Join(dir, s.File)
	}
	return s
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// inlineSecret stands in for the usual message, which would repeat the value.
const inlineSecret = "must stay out of the manifest; write {file: PATH} or {env: NAME}"

func (c Cluster) checkSecrets(r *report) {
	for _, use := range c.secretUses() {
		switch {
		case use.File != "" && use.Env != "":
			r.fail(use.path, "takes a file or an environment variable, not both; keep one")
		case use.Env != "" && !variableName.MatchString(use.Env):
			r.fail(use.path.key("env"), "is not the name of an environment variable; write the name alone, such as REGISTRY_PASSWORD")
		case strings.ContainsFunc(use.File, unprintable):
			r.fail(use.path.key("file"), "is not the name of a file; give the file's path, not its content")
		}
	}
}

// readSecrets fills in the values that can be had, and lists the others.
func (m *Manifest) readSecrets(r *report, dir string, getenv func(string) string) (unread Problems) {
	var total int
	for _, use := range m.Cluster.secretUses() {
		if !r.sound(use.path) {
			continue
		}
		value, err := use.from(dir).read(getenv)
		total += len(value)
		switch {
		case err != nil:
			unread = append(unread, Problem{r.nearest(use.path).key, use.path.String(), err.Error()})
		case len(value) > maxSecret || total > maxSecrets:
			r.fail(use.path, "is over the limit of %d KiB for one secret or %d KiB for all; check that this is the right file", maxSecret>>10, maxSecrets>>10)
		case strings.TrimSpace(string(value)) == "":
			r.fail(use.path, "is empty; put the value in %s", use.key())
		default:
			m.Secrets = overlay(m.Secrets, SecretValues{use.key(): value})
		}
	}
	return unread
}

func (s Secret) read(getenv func(string) string) ([]byte, error) {
	if s.Env != "" {
		if value := getenv(s.Env); value != "" {
			return []byte(value), nil
		}
		return nil, fmt.Errorf("the environment variable %s is not set; set it where kiln serve, kiln up and kiln apply run", s.Env)
	}
	var value []byte
	f, err := os.Open(s.File)
	if err == nil {
		defer f.Close()
		value, err = io.ReadAll(io.LimitReader(f, maxSecret+1))
	}
	if err != nil {
		return nil, fmt.Errorf("%w; correct the path, or put the file where kiln serve, kiln up and kiln apply run", err)
	}
	return value, nil
}
