package component

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/mod/semver"

	"github.com/kiln/kiln/manifests"
)

func TestFlagsAreCheckedAgainstTheEtcdThatIsBuilt(t *testing.T) {
	for _, kubernetes := range []string{"1.34.1", "1.35.1", "1.36.1", "1.37.1"} {
		_, err := manifests.Parse("c.yaml", []byte("{apiVersion: kiln/v1, name: a}"), []string{"image.kubernetes=" + kubernetes, "cluster.etcd.args.nonsense=1"})
		if want := "in etcd " + semver.MajorMinor("v" + companionsOf(kubernetes).defaults[Etcd])[1:]; !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", kubernetes, err, want)
		}
	}
}
