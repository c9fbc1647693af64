package manifests

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

const (
	hostedHead = "apiVersion: kiln/v1\nname: demo\nimage: {layers: [rendezvous, vip]}\n"
	recipient  = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"
)

func TestHostedURLs(t *testing.T) {
	const nodes = "nodes: {b: {role: control-plane, ip: 192.0.2.12}, a: {role: control-plane, ip: 192.0.2.11}, c: {role: control-plane}, w: {ip: 192.0.2.20}}\n"
	for text, want := range map[string]string{
		"rendezvous: {hosted: true}\n":          "",
		"rendezvous: {hosted: true}\n" + nodes:  "https://192.0.2.11:7443 https://192.0.2.12:7443",
		nodes:                                   "https://192.0.2.11:7443 https://192.0.2.12:7443",
		"rendezvous: {hosted: false}\n" + nodes: "",
		"rendezvous: {hosted: true, urls: [\"https://a.example\"]}\n" + nodes:                           "https://a.example",
		"rendezvous: {hosted: true}\ncluster: {endpoint: {mode: vip, address: 192.0.2.5}}\n":            "https://192.0.2.5:7443",
		"rendezvous: {hosted: true}\ncluster: {endpoint: {mode: external, address: \"a.example:443\"}}": "https://a.example:7443",
	} {
		if m, err := Parse("cluster.yaml", []byte(hostedHead+text), nil); err != nil || !slices.Equal(m.Rendezvous.URLs, strings.Fields(want)) {
			t.Errorf("%s: got %q, %v", text, m.Rendezvous.URLs, err)
		}
	}
}

func TestHostedByDefault(t *testing.T) {
	for text, want := range map[string]bool{
		Starter(): true,
		StarterAt([]string{"https://192.0.2.11:7443"}):                true,
		Starter() + `rendezvous: {urls: ["https://192.0.2.10:7443"]}`: false,
		Starter() + "rendezvous: {hosted: false}":                     false,
		"apiVersion: kiln/v1\nname: demo\n":                           false,
	} {
		m := mustParse(t, text)
		written, _ := json.Marshal(m)
		if again := mustParse(t, string(written)); m.Rendezvous.Hosted != want || again.Rendezvous.Hosted != want {
			t.Errorf("%s\nis hosted: %t, and once written out: %t", text, m.Rendezvous.Hosted, again.Rendezvous.Hosted)
		}
	}
}

func TestBackupSettings(t *testing.T) {
	parse := func(backup string) (Manifest, error) {
		return Parse("cluster.yaml", []byte(hostedHead+"rendezvous: {hosted: true}\ncluster: {backup: {"+strings.ReplaceAll(backup, "KEY", "recipients: ["+recipient+"]")+"}}"), nil)
	}
	m, err := parse(`KEY, s3: {url: "https://s3.eu-west-1.amazonaws.com/bucket/demo/"}`)
	want := Bucket{URL: "https://s3.eu-west-1.amazonaws.com/bucket/demo", Region: "eu-west-1", AccessKey: Secret{Env: "KILN_S3_ACCESS_KEY"}, SecretKey: Secret{Env: "KILN_S3_SECRET_KEY"}}
	if b := m.Cluster.Backup; err != nil || b.S3 != want || b.Every != "6h" || b.Keep != 28 {
		t.Errorf("got %+v, %v", b, err)
	}
	if m.Secrets = (SecretValues{want.SecretKey.key(): []byte("x")}); len(m.SecretsFor(false)) != 0 || len(m.SecretsFor(true)) != 1 {
		t.Error("the bucket's key is for control planes alone")
	}
	for backup, says := range map[string]string{
		"folder: /mnt":                 "needs recipients",
		"KEY":                          "either s3 or folder",
		"KEY, folder: mnt":             "not a full path",
		"KEY, folder: /mnt, keep: 0":   "keep 1 or more",
		"KEY, folder: /mnt, every: 1s": "length of time",
		"folder: /mnt, recipients: [AGE-SECRET-1HUNTER]":       "not a public key",
		`KEY, s3: {url: "https://s3.example"}`:                 "not the URL of a bucket",
		`KEY, s3: {url: "https://a:HUNTER@s3.example/b"}`:      "with no login",
		`KEY, folder: /mnt, s3: {url: "https://s3.example/b"}`: "either s3 or folder",
	} {
		if _, err := parse(backup); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "HUNTER") {
			t.Errorf("%s: got %v", backup, err)
		}
	}
	for text, says := range map[string]string{
		"rendezvous: {hosted: true}":                                         "needs the layer rendezvous",
		"cluster: {backup: {folder: /mnt, recipients: [" + recipient + "]}}": "needs rendezvous.hosted",
	} {
		if _, err := Parse("cluster.yaml", []byte("apiVersion: kiln/v1\nname: demo\n"+text), nil); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestBackupsAreNotKeptOnADataDisk(t *testing.T) {
	const disks = "disks: {data: {match: {minSize: 1GiB}, mount: /var/mnt/data}}"
	for machines, refused := range map[string]bool{
		"roles: {control-plane: {count: 3, " + disks + "}}":                     true,
		"nodes: {cp1: {role: control-plane, " + disks + "}}":                    true,
		"roles: {control-plane: {count: 1}, worker: {count: 1, " + disks + "}}": false,
	} {
		_, err := Parse("cluster.yaml", []byte(hostedHead+"cluster: {backup: {folder: /var/mnt/data/backups, recipients: ["+recipient+"]}}\n"+machines), nil)
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "own data disk") {
			t.Errorf("%s: got %v", machines, err)
		}
	}
}
