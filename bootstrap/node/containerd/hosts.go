package containerd

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"net/url"
	"path"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/kiln/kiln/manifests"
)

// endpoint is a server in a hosts.toml.
type endpoint struct {
	// Server is set on the last to be tried. Left empty there, it is the registry itself.
	Server       string   `toml:"server,omitempty"`
	Capabilities []string `toml:"capabilities,omitempty"`
	OverridePath bool     `toml:"override_path,omitempty"`
	CA           string   `toml:"ca,omitempty"`
	SkipVerify   bool     `toml:"skip_verify,omitempty"`
	// Header carries the login, to the registry and to its token service.
	// containerd's own table of logins is deprecated.
	Header map[string]string `toml:"header,omitempty"`
}

// nowhere is a server that may not be pulled from, so containerd gives up without dialling.
var nowhere = endpoint{Server: "https://blocked.invalid", Capabilities: []string{"push"}}

// hostFiles returns the content of containerd's config_path, which is dir, by path.
func hostFiles(dir string, all map[string]manifests.Registry, secrets manifests.SecretValues) (map[string][]byte, error) {
	folder := func(host string) string {
		return path.Join(dir, strings.Replace(host, manifests.AnyRegistry, "_default", 1))
	}
	access := func(host string) endpoint {
		r := all[host]
		e := endpoint{SkipVerify: r.Insecure}
		if r.CA != "" {
			e.CA = folder(host) + "/ca.crt"
		}
		if r.Username != "" {
			login := r.Username + ":" + secrets.Password(r.Password)
			e.Header = map[string]string{"Authorization": "Basic " + base64.StdEncoding.EncodeToString([]byte(login))}
		}
		return e
	}

	files := map[string][]byte{}
	for host, r := range all {
		var endpoints []endpoint
		for _, mirror := range r.Mirrors {
			u, err := url.Parse(mirror)
			if err != nil {
				return nil, err
			}
			e := access(u.Host)
			u.Path = "/v2" + u.Path
			e.Server, e.OverridePath, e.Capabilities = u.String(), true, []string{"pull", "resolve"}
			endpoints = append(endpoints, e)
		}
		switch own := access(host); {
		case r.Blocked:
			endpoints = append(endpoints, nowhere)
		case r.MirrorsOnly:
		case r.Insecure:
			// With skip_verify beside it, this tries HTTPS first.
			own.Server = "http://" + cmp.Or(map[string]string{"docker.io": "registry-1.docker.io"}[host], host)
			fallthrough
		default:
			endpoints = append(endpoints, own)
		}
		text, err := hostsTOML(endpoints)
		if err != nil {
			return nil, err
		}
		files[folder(host)+"/hosts.toml"] = text
		if r.CA != "" {
			files[access(host).CA] = []byte(r.CA)
		}
	}
	return files, nil
}

// hostsTOML encodes the mirrors one by one, since their order counts and a map has none.
func hostsTOML(endpoints []endpoint) ([]byte, error) {
	last := len(endpoints) - 1
	text, err := toml.Marshal(endpoints[last])
	if err != nil {
		return nil, err
	}
	for _, e := range endpoints[:last] {
		server := e.Server
		e.Server = ""
		table, err := toml.Marshal(map[string]map[string]endpoint{"host": {server: e}})
		if err != nil {
			return nil, err
		}
		text = append(text, bytes.TrimPrefix(table, []byte("[host]"))...)
	}
	return text, nil
}
