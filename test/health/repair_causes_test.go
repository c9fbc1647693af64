//go:build cluster && linux

package health

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

const (
	privateRegistry = "198.18.0.1:5000"
	hangingRegistry = "198.18.0.1:5001"

	// awkward has etcd on a fresh file system, a fragment of each kind that fails, and registries that never answer.
	awkward = `apiVersion: kiln/v1
name: repair
cluster:
  registries:
    "` + privateRegistry + `": {insecure: true}
    docker.io: {mirrors: ["http://` + hangingRegistry + `"], mirrorsOnly: true}
    kiln.invalid: {mirrors: ["http://` + hangingRegistry + `"], mirrorsOnly: true}
roles:
  control-plane:
    count: 1
    userData:
      cloudInit:
        bootcmd: ["mkdir -p /var/etcd-disk/lost+found /var/lib/etcd && mount --bind /var/etcd-disk /var/lib/etcd"]
        write_files: [{path: /etc/hello, content: hi, owner: "ubuntu:ubuntu"}]
  worker:
    count: 1
    userData:
      ignition:
        storage: {files: [{path: /etc/hello, user: {name: nobody-here}, contents: {source: "data:,hi"}}]}
`
)

func TestAwkwardMachinesWork(t *testing.T) {
	m := upMending(t, awkward, "--ignition", "worker")
	m.step("images in an air gap", imagesStart)
	m.step("static CPU and memory managers", managersChange)
	m.step("fragments that fail", func(m mending) {
		m.statusSays("cloud-init did not apply all of the user-data", "ubuntu", "Ignition did not apply all of the user-data", "nobody-here")
	})
	m.step("etcd on its own file system", etcdVolumeServes)
}

func etcdVolumeServes(m mending) {
	m.kubectl("", "create", "configmap", "before")
	m.power(supervisor.Stop, mendedPlane)
	if found := fmt.Sprint(must.Get(os.ReadDir(m.disk(mendedPlane, "var/etcd-disk"))), must.Get(os.ReadDir(m.disk(mendedPlane, "var/lib/etcd")))); found != "[d lost+found/ d member/] []" {
		m.t.Errorf("the volume and the folder below it hold %s", found)
	}
	m.power(supervisor.Start, mendedPlane)
	m.soon("the data", func() error {
		_, err := m.api.Raw(m.t.Context(), "/api/v1/namespaces/default/configmaps/before")
		return err
	})
}

func managersChange(m mending) {
	const static = `    kubelet:
      config:
        cpuManagerPolicy: static
        reservedSystemCPUs: "0"
        memoryManagerPolicy: Static
        kubeReserved: {memory: 100Mi}
        systemReserved: {memory: 100Mi}
        evictionHard: {memory.available: 100Mi}
        reservedMemory: [{numaNode: 0, limits: {memory: 300Mi}}]
`
	for _, c := range []struct{ keys, want string }{{static, "static Static"}, {"", "none None"}} {
		must.Do(os.WriteFile(m.Path("cluster.yaml"), []byte(awkward+c.keys), 0o644))
		m.Run("apply", "--yes")
		states := m.Exec(mendedWorker, "cat", "/var/lib/kubelet/cpu_manager_state", "/var/lib/kubelet/memory_manager_state")
		for policy := range strings.FieldsSeq(c.want) {
			if !strings.Contains(states, `"policyName":"`+policy+`"`) {
				m.t.Errorf("no policy %s in %s", policy, states)
			}
		}
	}
}

func (m mending) serveInLab(address string, h http.HandlerFunc) {
	server := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}
	listener := harness.Listen(m.t, m.Network(), address)
	go func() { _ = server.Serve(listener) }()
	m.t.Cleanup(func() { server.Close() })
}

func imagesStart(m mending) {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	local := httptest.NewServer(store)
	defer local.Close()
	must.Do(remote.Write(must.Get(name.ParseReference(local.Listener.Addr().String()+"/app:secret")), m.newImage()))
	m.serveInLab(hangingRegistry, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	m.serveInLab(privateRegistry, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "sesame" {
			store.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
		w.WriteHeader(http.StatusUnauthorized)
	})

	// The protected image shares its repository with one that is loaded by hand.
	const protected = privateRegistry + "/app:secret"
	m.load(privateRegistry + "/app:public")
	m.kubectl("", "create", "secret", "docker-registry", "login", "--docker-server", privateRegistry, "--docker-username", "robot", "--docker-password", "sesame")
	m.pod("owner", mendedWorker, protected, "", "imagePullSecrets: [{name: login}]")
	m.awaitPod("owner", "running", time.Time{})

	// This one is loaded while its pull hangs.
	images := map[string]string{"baked": osimage.ProbeRef, "loaded": "app:v1"}
	for pod, image := range images {
		m.pod(pod+"-always", mendedWorker, image, "imagePullPolicy: Always", "")
	}
	hanging := func() error {
		if intents := must.Get(os.ReadDir(m.disk(mendedWorker, "var/lib/kubelet/image_manager/pulling"))); len(intents) < len(images) {
			return fmt.Errorf("the kubelet is pulling %d images", len(intents))
		}
		return nil
	}
	m.soon("both pulls to hang", hanging)
	m.load("app:v1")
	for pod, image := range images {
		m.pod(pod+"-never", mendedWorker, image, "imagePullPolicy: Never", "")
		m.pod(pod+"-if-absent", mendedWorker, image, "imagePullPolicy: IfNotPresent", "")
	}
	m.pod("stranger", mendedWorker, protected, "imagePullPolicy: Never", "")
	for pod := range images {
		m.awaitPod(pod+"-never", "running", time.Time{})
		m.awaitPod(pod+"-if-absent", "running", time.Time{})
	}
	if err := hanging(); err != nil {
		m.t.Errorf("the pods started only once a pull had ended: %v", err)
	}
	m.awaitPod("stranger", "ErrImageNeverPull", time.Time{})
	m.kubectl("", "delete", "pods", "--all", "--wait=false")
}
