package firstboot

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func TestARunCanBeRepeated(t *testing.T) {
	root := t.TempDir()
	if err := os.CopyFS(root, fstest.MapFS{"etc/group": {Data: []byte("root:x:0:\nops:*:2000:\n")}, "etc/a": {}}); err != nil {
		t.Fatal(err)
	}
	// What is in <> is added, and what is in () is removed.
	for _, change := range []string{
		`{"ignition":{"version":"3.3.0"},"passwd":{},"storage":null}`,
		`{"storage":{"files":[{"contents":{"source":"data:,a"},"mode":420,<"overwrite":true,>"path":"/etc/a"}]}}`,
		`{"storage":{"files":[{"contents":{"source":"data:,a"},"overwrite":false,"path":"/etc/a"}]}}`,
		`{"storage":{"files":[{"append":[{"source":"data:,a"}],"contents":{},"path":"/etc/a"}]}}`,
		`{"storage":{"links":[{<"overwrite":true,>"path":"/etc/a","target":"b"},{"path":"/etc","target":"b"},{"path":"/new","target":"b"}]}}`,
		`{"passwd":{"groups":[({"name":"root"},{"gid":2000,"name":"ops"},){"name":"op"}]}}`,
		`{"passwd":{"groups":[{"gid":2001,"name":"ops"},{"name":"root","shouldExist":false}]}}`,
	} {
		without := func(open, shut string) string {
			before, rest, _ := strings.Cut(change, open)
			_, after, _ := strings.Cut(rest, shut)
			return strings.NewReplacer("<", "", ">", "", "(", "", ")", "").Replace(before + after)
		}
		if got, err := repeatable([]byte(without("<", ">")), root); err != nil || string(got) != without("(", ")") {
			t.Errorf("%s: got %s, %v", change, got, err)
		}
	}
}
