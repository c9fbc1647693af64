//go:build cluster && linux

package settings

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/test/harness"
)

func (c cluster) awaitAddons() {
	c.t.Helper()
	harness.Eventually(c.t, 3*time.Minute, "the add-ons", func() error {
		if !c.Status().Addons.Applied {
			return errors.New(c.Run("status"))
		}
		return nil
	})
}

// prints repeats kubectl until it prints want.
func (c cluster) prints(want string, args ...string) {
	c.t.Helper()
	harness.Eventually(c.t, 2*time.Minute, "kubectl "+strings.Join(args, " "), func() error {
		if out, err := c.try(args...); err != nil || !strings.Contains(out, want) {
			time.Sleep(time.Second)
			return errors.Join(fmt.Errorf("got %q, want %q", out, want), err)
		}
		return nil
	})
}

func checkMetrics(c cluster) {
	c.prints("cp ", "top", "nodes")
	c.prints("web ", "top", "nodes")
	c.prints("etcd-cp", "top", "pods", "-n", "kube-system")
}

func checkLocalVolume(c cluster) {
	c.prints("true", "get", "storageclass/local", "-o", "jsonpath={.metadata.annotations}")
	c.kubectl("apply", "-f", "testdata/claim.yaml")
	c.prints("Succeeded", "get", "pod/writer", "-o", "jsonpath={.status.phase}")
	has(c.t, c.kubectl("get", "pvc/notes", "-o", "jsonpath={.status.phase} {.spec.storageClassName}"), "Bound local")
	const read = "cat /var/data/*/note"
	has(c.t, c.Exec("web", "sh", "-c", read), "written")

	c.kubectl("delete", "-f", "testdata/claim.yaml")
	c.prints("No resources", "get", "persistentvolumes", "--selector", "!kiln/addon")
	if c.TryExec("web", "sh", "-c", read).Err == nil {
		c.t.Error("the volume's files outlived its claim")
	}
}

// The nodes have no way to the registry that the images were baked from.
func checkOwnAddons(c cluster) {
	c.awaitAddons()
	has(c.t, c.Run("status"), "add-ons applied: local-volumes, metrics-server, nfs-volumes, plain, shop")
	c.prints("[first]", "logs", "deployment/plain")
	c.prints("[hello 1]", "logs", "-n", "shop", "deployment/shop")
	c.kubectl("get", "widget/early", "clusterrole/shop")
	has(c.t, c.kubectl("get", "pv/archive", "-o", "jsonpath={.spec.nfs} {.spec.capacity}"), `{"path":"/archive","server":"nas.example"} {"storage":"2Gi"}`)

	if jobs := strings.Fields(c.kubectl("get", "-n", "shop", "jobs", "-o", "name")); !slices.Equal(jobs, []string{"job.batch/post-install", "job.batch/pre-install"}) {
		c.t.Fatalf("the hooks that ran are %q", jobs)
	}
	when := func(object, path string) string {
		return c.kubectl("get", "-n", "shop", object, "-o", "jsonpath={"+path+"}")
	}
	const created = ".metadata.creationTimestamp"
	times := []string{when("job/pre-install", ".status.completionTime"), when("deployment/shop", created), when("job/post-install", created)}
	if times[0] == "" || !slices.IsSorted(times) {
		c.t.Errorf("the first hook's end, the chart and the last hook came at %q", times)
	}
}

func replaceIn(t *testing.T, path, old, with string) {
	t.Helper()
	text, err := os.ReadFile(path)
	harness.Must(t, err)
	has(t, string(text), old)
	harness.Must(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), old, with)), 0o644))
}

func checkAddonChanges(c cluster) {
	c.awaitAddons()
	replaceIn(c.t, c.Path("addons/shop/addon.yaml"), "hello", quoted(odd))
	if r := c.Try("apply"); r.Code != 2 || !strings.Contains(r.Stderr, "run kiln lock") {
		c.t.Fatalf("a chart that was not rendered again: %+v", r)
	}
	has(c.t, c.Run("lock", "--offline"), "moved rendering shop")
	replaceIn(c.t, c.Path("addons/plain/app.yaml"), "[first]", "[second]")
	harness.Must(c.t, os.Remove(c.Path("addons/plain/widget.yaml")))
	c.write("addons/plain/wrong.yaml", "{apiVersion: v1, kind: Service, metadata: {name: wrong}, spec: {ports: [{port: 99999}]}}")
	has(c.t, c.Run("apply", "--yes"), "cluster.addons")

	// The mistake holds back neither the rest of its add-on nor another.
	c.prints("[second]", "logs", "deployment/plain")
	c.prints(odd, "get", "-n", "shop", "deployment/shop", "-o", "jsonpath={..args[0]}")
	c.prints("[once post-upgrade]", "logs", "-n", "shop", "job/post-upgrade")
	status := c.Run("status")
	has(c.t, status, "not all applied")
	has(c.t, status, "plain: Service wrong: 422")

	harness.Must(c.t, os.Remove(c.Path("addons/plain/wrong.yaml")))
	replaceIn(c.t, c.Path("cluster.yaml"), "    shop: {}\n", "")
	c.Run("apply", "--yes")
	c.awaitAddons()
	if left := c.kubectl("get", "-A", "widgets,deployments,jobs,clusterroles", "-l", "kiln/addon in (plain, shop)", "-o", "name"); left != "deployment.apps/plain\n" {
		c.t.Errorf("what is left: %s", left)
	}
	c.kubectl("get", "namespace/shop", "crd/widgets.shop.example")
}

func checkAddonAfresh(c cluster) {
	c.awaitAddons()
	c.kubectl("delete", "-n", "kube-system", "pv/archive", "configmap/kiln-addon-nfs-volumes")
	c.prints("nas.example", "get", "pv/archive", "-o", "jsonpath={.spec.nfs.server}")
}
