package manifests

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"
)

const (
	head    = "apiVersion: kiln/v1\nname: demo\n"
	testKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func mustParse(t rapid.TB, text string, sets ...string) Manifest {
	t.Helper()
	m, err := Parse("c.yaml", []byte(text), sets)
	if err != nil {
		t.Fatalf("%v\nin\n%s", err, text)
	}
	return m
}

// wantOne fails unless the manifest has exactly one problem, whose message contains want.
func wantOne(t *testing.T, text, want string, sets ...string) {
	t.Helper()
	_, err := Parse("c.yaml", []byte(text), sets)
	problems, _ := errors.AsType[Problems](err)
	if len(problems) != 1 || !errors.Is(err, ErrInput) || !strings.Contains(err.Error(), want) {
		t.Errorf("%.300s %v\n got: %v\nwant: one problem with %s", strings.TrimPrefix(text, head), sets, err, want)
	}
}

func wantJSON[T any](t *testing.T, got T, want string) {
	t.Helper()
	if raw := mustJSON(got); string(raw) != want {
		t.Errorf("\n got: %s\nwant: %s", raw, want)
	}
}

func readFile(t testing.TB, name string) string {
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestDefaults(t *testing.T) {
	m := mustParse(t, head)
	wantJSON(t, m.Image, `{"kubernetes":"1.37.2","source":"go","layers":[],"packages":[],"kernel":{"flavor":"cloud"},"modules":[],`+
		`"sysctl":{},"files":[],"preload":[],"addons":[],"disk":{"slot":"3GiB","size":"20GiB"}}`)
	wantJSON(t, m.Cluster.Network, `{"pods":"10.233.64.0/18","services":"10.233.0.0/18","nodePrefix":24,"dnsDomain":"cluster.local","plugin":"builtin"}`)
	wantJSON(t, m.Cluster.KubeProxy, `{"mode":"nftables"}`)
	wantJSON(t, m.Roles, `{"control-plane":{"count":1,"runs":["control-plane"],"sshKeys":[],"labels":{},"taints":[]}}`)
	if blank := mustParse(t, head+"image:\ncluster:\n  network: {pods: }\nroles:\nnodes: ~\n"); !reflect.DeepEqual(blank, m) {
		t.Errorf("keys without values give %+v", blank)
	}
	if got := mustParse(t, Starter()).Image.Kubernetes; got != defaultKubernetes {
		t.Errorf("the starter has Kubernetes %s", got)
	}
}

func encodeUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	clean := readFile(t, "testdata/full.yaml")
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	want := mustParse(t, clean)
	indented, _ := json.MarshalIndent(want, "", "\t")
	asYAML, _ := YAML(want)
	for name, text := range map[string]string{
		"CRLF": crlf, "CR": strings.ReplaceAll(clean, "\n", "\r"), "BOM": "\ufeff" + crlf,
		"UTF-16LE":          encodeUTF16("\ufeff"+crlf, binary.LittleEndian),
		"UTF-16BE":          encodeUTF16("\ufeff"+clean, binary.BigEndian),
		"empty last":        "---\n" + clean + "---\n# nothing\n",
		"empty first":       "---\n---\n" + clean + "...\n",
		"directive":         "# a\n%YAML 1.2\n---\n" + clean,
		"no final newline":  strings.TrimSpace(clean),
		"its own JSON":      string(indented),
		"its own YAML":      string(asYAML),
		"ASCII-only JSON":   strings.NewReplacer("😀", `\ud83d\ude00`, "/", `\/`).Replace(string(indented)),
		"a place for reuse": "x-anything: [1, {a: b}]\n" + clean,
	} {
		t.Run(name, func(t *testing.T) { wantJSON(t, mustParse(t, text), string(mustJSON(want))) })
	}

	var decoded Manifest
	if err := json.Unmarshal(mustJSON(want), &decoded); err != nil || !reflect.DeepEqual(decoded, want) {
		t.Errorf("encoding/json gives %+v, %v", decoded, err)
	}
	wantJSON(t, mustParse(t, string(mustJSON(want.Effective()))).Machines(), string(mustJSON(want.Machines())))
}

func TestScalarsKeepTheirText(t *testing.T) {
	m := mustParse(t, head+`
image:
  kubernetes: v1.36.3
  sysctl:
    a.b: 0644
    a.c: 18446744073709551616
    a.tabs: 4096	87380
  files:
    - {path: /a, mode: 0644, content: 1.30}
    - {path: /b, mode: 755, content: "a	b"}
    - {path: /c, mode: 0o4755}
    - path: /d
      content: |-
        ends in a space`+" "+`
  disk: {slot: 1.5GiB, size: 1Ti}
cluster:
  node:
    labels: {a: no, b: 1.30, c: 0x1F, d: null, e: , f: 2026-01-01, 1e3: True}
    containerd: {config: {a: 1.30, b: "1.30", c: True, d: "no", e: 10s, f: [1], i: ~, g: !!str 1, h: 9007199254740993}}
`)
	wantJSON(t, m.Image.Kubernetes, `"1.36.3"`)
	wantJSON(t, m.Image.Sysctl, `{"a.b":"0644","a.c":"18446744073709551616","a.tabs":"4096\t87380"}`)
	wantJSON(t, m.Image.Files, `[{"path":"/a","content":"1.30","mode":"0644"},{"path":"/b","content":"a\tb","mode":"0755"},`+
		`{"path":"/c","content":"","mode":"4755"},{"path":"/d","content":"ends in a space ","mode":"0644"}]`)
	wantJSON(t, m.Image.Disk, `{"slot":"1536MiB","size":"1TiB"}`)
	wantJSON(t, m.Cluster.Node.Labels, `{"1e3":"True","a":"no","b":"1.30","c":"0x1F","d":"null","e":"","f":"2026-01-01"}`)
	wantJSON(t, m.Cluster.Node.Containerd.Config, `{"a":1.30,"b":"1.30","c":true,"d":"no","e":"10s","f":[1],"g":"1","h":9007199254740993,"i":null}`)
}

func TestAnyTextSurvivesEveryForm(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune(" \t\n\r'\"\\#:-|<~0.e\u0085\u2028\ufeff\x7f")))).Draw(t, "text")
		m := mustParse(t, head, "image.files[0].path=/a", "image.files[0].content="+text)
		m.Cluster.Node.Containerd.Config = Object{text: mustJSON(text)}
		asYAML, err := YAML(m)
		if err != nil {
			t.Fatal(err)
		}
		for _, form := range [][]byte{asYAML, mustJSON(m)} {
			if got := mustParse(t, string(form)); got.Image.Files[0].Content != text || !reflect.DeepEqual(got, m) {
				t.Fatalf("%s reads back as %+v", form, got)
			}
		}
	})
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	m := mustParse(t, head+`
x-a: &a {labels: &l {from: a}, count: 1}
x-b: &b {count: 2, runs: [worker]}
roles:
  first: {<<: [*a, *b]}
  own: {count: 3, <<: *b, labels: {<<: *l, more: x}}
`, "roles.first.labels.from=set")
	wantJSON(t, m.Roles["first"], `{"count":1,"runs":["worker"],"sshKeys":[],"labels":{"from":"set"},"taints":[]}`)
	wantJSON(t, m.Roles["own"], `{"count":3,"runs":["worker"],"sshKeys":[],"labels":{"from":"a","more":"x"},"taints":[]}`)
}

func TestUnreadableFiles(t *testing.T) {
	bomb, chain := head+"x-0: &a0 [a, a]\n", head+"x-0: &a0 [a]\n"
	for i := 1; i < 70; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
		chain += fmt.Sprintf("x-%d: &a%[1]d [*a%d]\n", i, i-1)
	}
	for _, c := range [][2]string{
		{"", "is empty"},
		{"# only a comment\n---\n", "is empty"},
		{"- a\n", "holds a list"},
		{"apiVersion: kiln/v2\nfuture: 1\n", "c.yaml:1:13: apiVersion: this release reads kiln/v1"},
		{"name: demo\n", "apiVersion: is required"},
		{"apiVersion: kiln/v1\nname:\n", "c.yaml:2:1: name: is required"},
		{"apiVersion: kiln/v1\nnaem: demo\n", `did you mean "name"`},
		{"apiVersion: kiln/v1\nimage:\n  name: demo\n", "it belongs at the top level"},
		{head + "---\n" + head, "c.yaml:4:1: a second YAML document"},
		{head + "# caf\xe9\n", "c.yaml:3:6: this is neither UTF-8"},
		{encodeUTF16(head, binary.LittleEndian), "c.yaml:1:2: this is neither UTF-8 nor UTF-16 text with a byte-order mark"},
		{encodeUTF16("\ufeff"+head, binary.LittleEndian) + "x", "c.yaml:3:1: this is neither UTF-8"},
		{encodeUTF16("\ufeff"+head+"#", binary.BigEndian) + "\xd8\x00\x00\n", "c.yaml:3:2: this is neither UTF-8"},
		{"\ufeff" + head + "# caf\xe9\n", "c.yaml:3:6: this is neither UTF-8"},
		{head + "\x1b", "control character U+001B"},
		{head + "image:\n\tsource: go\n", "c.yaml:4:1: not valid YAML: a tab cannot indent"},
		{"```yaml\n" + head + "```\n", "Markdown code fence"},
		{"apiVersion:\u00a0kiln/v1\nname: demo\n", "c.yaml:1:12: not valid YAML: this is a no-break"},
		{"apiVersion:kiln/v1\nname: demo\n", "c.yaml:1:11: not valid YAML: a key's colon needs a space"},
		{head + "<<<<<<< HEAD\nimage:\n=======\n", "c.yaml:3:1: not valid YAML: this is a merge conflict"},
		{head + "image:\n  source: go\n  packages: [a]\n modules: [b]\n", "c.yaml:6:2: not valid YAML: this fits none"},
		{head + "image:\n  source: \"go\n  packages: [a]\n", "c.yaml:4:11: not valid YAML: a quote is never closed"},
		{head + "image:\n  packages: [a, b\nroles: {}\n", "c.yaml:4:17: not valid YAML: a bracket is not closed"},
		{head + "x-a:\n  - b: |\n      c\n      \td\n   e: 1\n", "c.yaml:7:4: not valid YAML: this fits none"},
		{head + "image: *nothing\n", "c.yaml:3:15: not valid YAML: no anchor"},
		{head + "x-a: &a [*a]\n", "inside its own anchor"},
		{head + "roles: {worker: {<<: 3}}\n", "<< merges mappings"},
		{head + "image: {source: {{ source }}}\n", "fill in any {{ template }}"},
		{head + "image: {source: !vault abc}\n", `tag "!vault"`},
		{head + "name: again\n", "c.yaml:3:1: name: duplicate key, first given at c.yaml:2:1"},
		{bomb, "more than 250000 values"},
		{chain, "deeper than 32 levels"},
		{head + "x-a: " + strings.Repeat("[", 40) + strings.Repeat("]", 40), "deeper than 32 levels"},
		{head + "x-a: " + strings.Repeat("[", 1<<20), "deeper than 32 levels"},
		{head + strings.Repeat("#", maxBytes), "larger than 2 MiB"},
	} {
		wantOne(t, c[0], c[1])
	}
}

func TestProblemsAreCapped(t *testing.T) {
	var text strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&text, "key%d: 1\n", i)
	}
	_, err := Parse("c.yaml", []byte(text.String()), nil)
	if err == nil || !strings.HasPrefix(err.Error(), "the manifest has at least 500 problems") || strings.Count(err.Error(), "\n") != 101 {
		t.Errorf("err = %.200v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(readFile(f, "testdata/full.yaml"), "nodes.a.b.ip=192.0.2.1")
	f.Add(readFile(f, "testdata/passed-on.yaml"), "cluster.kubeProxy.config.conntrack.min=1")
	f.Add(Starter(), "image.files[0]={path: /a}")
	f.Fuzz(func(t *testing.T, text, set string) {
		doc, err := reading{sets: []string{set}}.parse("c.yaml", []byte(text))
		if err != nil {
			if !errors.Is(err, ErrInput) {
				t.Fatalf("not marked as wrong input: %v", err)
			}
			return
		}
		doc.Explain()
		asYAML, err := YAML(doc.Manifest)
		if err != nil {
			t.Fatal(err)
		}
		wantJSON(t, mustParse(t, string(asYAML)), string(mustJSON(doc.Manifest)))
	})
}
