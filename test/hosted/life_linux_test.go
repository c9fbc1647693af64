//go:build cluster

package hosted

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

const (
	one   = "control-plane-1"
	two   = "control-plane-2"
	three = "control-plane-3"
	four  = "control-plane-4"
)

func (c cluster) disk(name string, path ...string) string {
	return filepath.Join(c.Lab().Home(name), "state", filepath.Join(path...))
}

// destroy pulls the plug and takes the disk, so that the next start is a fresh machine's.
func (c cluster) destroy(names ...string) {
	c.t.Helper()
	c.Run(append([]string{"lab", "stop"}, names...)...)
	for _, name := range names {
		harness.Must(c.t, os.RemoveAll(c.disk(name)))
	}
}

// keyFinder returns the test that of some machines just those that host have the key of the rendezvous' CA, anywhere on their disks.
func (c cluster) keyFinder() func(c cluster, hosts []string, others ...string) {
	line := strings.Split(must.Get(must.Get(c.Lab().Keyring()).Server()).CA.Key, "\n")[1]
	return func(c cluster, hosts []string, others ...string) {
		c.t.Helper()
		for _, name := range slices.Concat(hosts, others) {
			// The status is no verdict, since files come and go. The images' files are many, and were made without the key.
			found, _ := exec.Command("grep", "-rlsF", "--devices=skip", "--exclude-dir=containerd", "-e", line, c.disk(name)).Output()
			if len(found) > 0 != slices.Contains(hosts, name) {
				c.t.Errorf("%s has the key in %q", name, found)
			}
		}
	}
}

func form(c cluster) {
	c.Up("--hold", three, "--no-wait", "--lease", "30s")
	harness.Eventually(c.t, patience, "two control planes to answer", func() error {
		if r := c.Try("up", "--timeout", "3s"); r.Code != 1 || !strings.Contains(r.Stderr, "2 of 3 have answered") {
			return errors.New(r.Stderr)
		}
		return nil
	})
	c.keyFinder()(c, nil, one, two)
	c.says(1, "kiln up", "status")

	second := c.Command("up", "--no-wait")
	harness.Must(c.t, second.Start())
	c.Run("lab", "start", three)
	c.says(0, "5 of 5 machines Ready", "up", "--timeout", patience.String())
	harness.Must(c.t, second.Wait())
	c.awaitWhole(5, one, two, three)
	c.says(0, "5 of 5 machines Ready", "up")
}

// loseLaptop leaves what an operator who may also render has imported.
func loseLaptop(c cluster) {
	state := c.Lab().StateDir()
	for _, part := range []string{"operator", "renderer"} {
		c.Run("state", "export", "--state", state, "--as", part, "-o", part+".json")
	}
	harness.Must(c.t, os.RemoveAll(state))
	for _, part := range []string{"operator", "renderer"} {
		c.Run("state", "import", "--state", state, part+".json")
	}
}

func TestLife(t *testing.T) {
	identity := must.Get(age.GenerateX25519Identity())
	next := harness.New(t, header+"image: {layers: [rendezvous], files: [{path: /usr/share/edition, content: second}]}\n")
	c := cluster{harness.New(t, header+fmt.Sprintf(`image: {layers: [rendezvous]}
rendezvous: {hosted: true}
cluster: {backup: {every: 30s, keep: 2, recipients: [%s], s3: {url: "http://%s/backups/of/hosted"}}}
roles: {control-plane: {count: 3}, worker: {count: 2}}
`, identity.Recipient(), s3Address)), t}
	c.Env = []string{"KILN_S3_ACCESS_KEY=" + s3AccessKey, "KILN_S3_SECRET_KEY=" + s3SecretKey}
	harness.Must(t, os.WriteFile(c.Path("identity"), []byte(identity.String()), 0o600))
	if !c.stage("form", form) {
		return
	}
	kept, wantKeys, planes, machines := c.mark(), c.keyFinder(), []string{one, two, three}, 5
	c.stage("members are small", func(c cluster) { c.wantSmall(planes...) })
	c.stage("a backup that fails is shown", func(c cluster) {
		c.await("a failure", func(s protocol.Status) bool { return strings.Contains(s.Hosting.Backup.Failure, s3Address) })
	})
	storage := serveS3(c)
	loseLaptop(c)

	c.stage("a worker joins", func(c cluster) {
		c.says(0, "worker-3", "lab", "add", "--role", "worker", "--timeout", patience.String())
		machines++
	})
	c.stage("a control plane is replaced", func(c cluster) {
		c.says(0, "wiped and powered off", "node", "remove", one, "--yes", "--timeout", patience.String())
		c.says(0, four, "lab", "add", "--role", "control-plane", "--timeout", patience.String())
		planes = []string{two, three, four}
		c.awaitWhole(machines, planes...)
		wantKeys(c, planes, one, "worker-1")
	})
	c.stage("upgrade", func(c cluster) {
		next.For(c.t).Run("build")
		// It has to reboot too, to run the second edition.
		members := c.Status().Hosting.Members
		c.t.Log(members[slices.IndexFunc(members, func(m protocol.MemberStatus) bool { return m.Leader })].Name, "leads")
		c.says(0, fmt.Sprintf("%d of %[1]d machines run", machines), "upgrade", next.Path("out", "hosted.raw"), "--yes", "--recipient", identity.Recipient().String(), "--timeout", "6m")
		for _, name := range planes {
			if edition := c.Exec(name, "cat", "/usr/share/edition"); edition != "second" {
				c.t.Errorf("%s runs the edition %q", name, edition)
			}
		}
		c.awaitWhole(machines, planes...)
	})
	workers := []string{"worker-1", "worker-2", "worker-3"}[:machines-3]
	c.stage("all lose power", func(c cluster) {
		c.Run(slices.Concat([]string{"lab", "reboot"}, planes, workers)...)
		c.awaitWhole(machines, planes...)
		kept(c)
	})
	c.stage("all are destroyed", func(c cluster) {
		last := c.Status().Hosting.Backup.Name
		name := c.await("a new backup", func(s protocol.Status) bool { return s.Hosting.Backup.Name != last }).Hosting.Backup.Name
		c.wantSmall(planes...)
		c.destroy(slices.Concat(planes, workers)...)
		if names := storage.list(c.t); len(names) > 2 || !slices.Contains(names, name) {
			c.t.Errorf("the bucket has %q, after %s", names, name)
		}
		harness.Must(c.t, errors.Join(os.WriteFile(c.Path(name), storage.get(c.t, name), 0o600), os.RemoveAll(c.Lab().StateDir())))

		c.Run(append([]string{"lab", "start"}, planes...)...)
		c.says(0, "have the backup", "restore", name, "--identity", "identity", "--yes", "--timeout", patience.String())
		c.await("the control planes", func(s protocol.Status) bool { return s.Ready == 3 })
		kept(c)
		for _, name := range workers {
			c.says(0, "not known to be wiped", "node", "remove", name, "--yes", "--force", "--timeout", patience.String())
		}
		c.Run(append([]string{"lab", "start"}, workers...)...)
		c.awaitWhole(machines, planes...)
	})
	c.stage("fresh machines get no used keys", func(c cluster) {
		c.destroy(slices.Concat(planes, workers)...)
		c.Run(append([]string{"lab", "start"}, planes...)...)
		c.says(2, "would start a second one", "up", "--timeout", patience.String())
		wantKeys(c, nil, planes...)
	})
}

func TestRenewal(t *testing.T) {
	const life = 2 * time.Minute
	c := cluster{harness.New(t, header+"image: {layers: [rendezvous]}\ncluster: {certificateLife: 2m}\nroles: {control-plane: {count: 1}, worker: {count: 1}}\n"), t}
	c.Up()
	kept := c.mark()
	loseLaptop(c)
	// Every short certificate that was made before has ended by then.
	time.Sleep(life)
	c.await("only certificates that are valid, and last minutes", func(s protocol.Status) bool {
		return !slices.ContainsFunc(s.Nodes, func(n protocol.NodeStatus) bool {
			return len(n.Certificates) < 2 || slices.ContainsFunc(n.Certificates, func(cert protocol.Certificate) bool {
				return time.Until(cert.Expires) <= 0 || time.Until(cert.Expires) > life
			})
		})
	})
	c.awaitWhole(2, one)
	kept(c)
}

func TestMove(t *testing.T) {
	c := cluster{harness.New(t, header+"image: {layers: [rendezvous, vip]}\nrendezvous: {hosted: false}\ncluster: {endpoint: {mode: vip, address: 192.0.2.5}}\nroles: {control-plane: {count: 1}, worker: {count: 1}}\n"), t}
	c.Up("--lease", "30s")
	kept, wantKeys := c.mark(), c.keyFinder()
	const hosted = "--set=rendezvous.hosted=true"
	moveIn := func(c cluster) {
		c.says(0, "rendezvous.hosted", "apply", hosted, "--yes", "--dry-run")
		c.Run("apply", hosted, "--yes")
		c.says(0, "2 of 2 machines Ready", "up", hosted, "--yes", "--timeout", "2m")
		c.Run("lab", "stop", "rendezvous")
		c.awaitWhole(2, one)
		wantKeys(c, []string{one}, "worker-1")
	}
	if !c.stage("in", moveIn) {
		return
	}
	c.stage("without Kubernetes", func(c cluster) {
		const pod = "/etc/kubernetes/manifests/kube-apiserver.yaml"
		c.Exec(one, "mv", pod, "/run")
		defer c.awaitWhole(2, one)
		defer c.Exec(one, "mv", "/run/kube-apiserver.yaml", pod)
		c.await("the API to be down", func(s protocol.Status) bool { return s.Health == protocol.HealthDown })
		c.says(0, "enrolled as", "node", "logs", "worker-1", "--unit", "kiln-boot")
		harness.Eventually(c.t, patience, "the virtual IP to lead to the rendezvous", func() error {
			return c.TryExec("worker-1", "timeout", "2", "bash", "-c", ": </dev/tcp/198.18.0.5/7443").Err
		})
	})
	c.stage("out", func(c cluster) {
		c.Run("apply", "--yes")
		c.says(0, "Start kiln serve", "up", "--yes", "--timeout", "2m")
		c.Run("lab", "start", "rendezvous")
		c.await("both to be ready outside", func(s protocol.Status) bool { return s.Ready == 2 && s.Hosting == nil })
		harness.Eventually(c.t, patience, "the keys to leave the control plane", func() error { return c.TryExec(one, "test", "!", "-e", protocol.HostDir).Err })
		wantKeys(c, nil, one)
		kept(c)
	})
	c.stage("in again, and all is wiped", func(c cluster) {
		moveIn(c)
		c.says(0, "wiped", "node", "remove", "--all", "--yes", "--timeout", "2m")
		for _, name := range []string{one, "worker-1"} {
			harness.Eventually(c.t, patience, name+" to be wiped", func() error {
				if _, err := os.Stat(c.disk(name, "var/lib/kiln/node.json")); err == nil {
					return errors.New("it has its key")
				}
				return nil
			})
		}
		harness.Eventually(c.t, patience, "the power to go", func() error {
			if list := c.Run("lab", "list"); !regexp.MustCompile(one + `.* off\b`).MatchString(list) {
				return errors.New(list)
			}
			return nil
		})
		wantKeys(c, nil, one)
	})
}

// The manifest has no address but the virtual IP, and kiln up runs on the machines' own network.
func TestMeetAtTheVirtualIP(t *testing.T) {
	c := cluster{harness.New(t, header+"image: {layers: [rendezvous, vip]}\ncluster: {endpoint: {mode: vip, address: 192.0.2.5}}\nroles: {control-plane: {count: 3}}\n"), t}
	c.Up("--hold", three, "--no-wait")
	c.Run("lab", "start", three)
	var said strings.Builder
	up := c.Command("up", "--file", c.Lab().ManifestPath(), "--state", c.Lab().StateDir(), "--timeout", "3m")
	up.Stdout, up.Stderr = &said, &said
	harness.Must(t, harness.Inside(c.Network(), up.Start))
	err := up.Wait()
	if t.Log(&said); err != nil || !strings.Contains(said.String(), "3 of 3 machines Ready") {
		t.Fatal(err)
	}
	holders := slices.DeleteFunc([]string{one, two, three}, func(name string) bool { return !strings.Contains(c.Exec(name, "ip", "address"), " 198.18.0.5/") })
	if len(holders) != 1 {
		t.Errorf("the virtual IP is held by %v", holders)
	}
}
