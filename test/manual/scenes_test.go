package manual

import "github.com/kiln/kiln/test/registry"

// standIns replace the pages' hosts and this machine's own folders. The variables are set in shell_linux_test.go.
var standIns = []string{
	"registry.example.com", "${REGISTRY}", "site.example.com", "${REGISTRY}/site", "registry.site", "${REGISTRY}", "docker.io", "${REGISTRY}",
	"--username me", "--username " + registry.Username, "10.0.0.5:5000", "${HOST1}",
	"192.0.2.10:7444", "${PEER1}", "192.0.2.20:7444", "${PEER2}", "192.0.2.30:7444", "${PEER3}",
	"~/", "${WORK}/", "/srv/", "${WORK}/srv/", "/media/usb/", "${WORK}/site/", "/var/lib/", "${WORK}/var/lib/", "/etc/kiln/", "${WORK}/etc/kiln/",
	"sudo -u kiln ", "", "sudo ", "", "kiln lab up", "kiln lab up --driver container",
}

var notRun = []excuse{
	{"README.md", "they are suites themselves: the row Demo of make bench, and CI", []string{"make demo", "make demo-down", "make test"}},
	{"performance.md", "it is a suite itself", []string{"make bench ", "make bench"}},
	{"importing.md", "it is a test itself, of a reader's own inventories", []string{"KILN_INVENTORIES="}},
	{"install.md", "they need a release, and install it on this machine; make test-vm does the like in a folder", []string{"sha256sum", "sudo tar", "sudo apt", "go install"}},
	{"install.md", "it tags the checkout; make test-vm packs a copy", []string{"git tag"}},
	{"recipes.md", "they need a hypervisor or a cloud's account", []string{"virt-install", "qm ", "openstack ", "aws "}},
	{"network.md", "it is typed on a node, with the layer debug", []string{"ping"}},
	{"rendezvous.md", "they change this machine's users and services", []string{"sudo useradd", "sudo install -d", "sudo cp", "sudo systemctl"}},
	{"secure-boot.md", "it is a fragment; make test-vm boots so", []string{"qemu-system"}},
}

const passphrase = "twelve characters or more"

var (
	oneNode       = own(`printf 'apiVersion: kiln/v1\nname: demo\n' > cluster.yaml`)
	addRendezvous = own(`echo "rendezvous: {urls: [\"https://$HOST1\"]}" >> cluster.yaml`)
	answers       = own("for i in $(seq 120); do kiln status && exit; sleep 1; done; exit 1").says("demo: forming")
	registryLogin = own(`cp "$CA" ca.crt; cp "$PASSWORD_FILE" pw`)
)

var scenes = []scene{
	{name: "shell", folder: "shell", steps: []step{
		block("install.md", "source <(").says(`kiln`),
		oneNode,
		block("manifest.md", "kiln config --set roles").says("snapshotter: native"),
		block("building.md", "kiln cache").says("MiB"),
	}},
	{name: "importing", folder: "importing", steps: []step{
		own(`from=$SOURCE/manifests/importer/testdata; mkdir -p inventory; cp -rT "$from/kubespray" inventory/prod; cp -r "$from"/puppet/* .`),
		own(`cp "$from/openshift.yml" hosts; echo 'cluster_name: extra' > extra.yml`),
		doc("importing.md", "kiln import kubespray"), own("kiln validate && grep extra cluster.yaml"),
		doc("importing.md", "kiln import openshift"), own("kiln validate"),
		doc("importing.md", "kiln import puppet"), own("kiln validate"),
	}},
	{name: "rendezvous", folder: "rendezvous", steps: []step{
		oneNode, addRendezvous,
		doc("rendezvous.md", "kiln serve").until(""), answers,
		doc("rendezvous.md", "kiln status").until("demo: forming"),
		doc("status.md", "kiln page").until(`http://127.0.0.1:\d+/page/`),
		doc("status.md", "kiln page --direct").says(`https://127.0.0.1:\d+/page/`),
		ctrlC,
		doc("rendezvous.md", "sudo install -D"),
		doc("rendezvous.md", "kiln state export").says("Imported the server's"),
	}},
	{name: "three members", folder: "members", steps: []step{
		oneNode, addRendezvous,
		doc("high-availability.md", "kiln state export"),
		// A member takes its port from the first URL.
		own(`member() { mkdir "$WORK/members/$1"; cd "$WORK/members/$1"; cp ../server.json .; sed "s/$HOST1/$2/" ../cluster.yaml > cluster.yaml; }`),
		own("member 1 $HOST1"), doc("high-availability.md", "kiln state import"),
		doc("high-availability.md", "kiln serve").until(""),
		own("member 2 $HOST2"), doc("high-availability.md", "kiln state import"),
		doc("high-availability.md", "kiln serve").with("--peer https://192.0.2.10:7444", "--peer https://${PEER2}").until(""),
		own("member 3 $HOST3"), doc("high-availability.md", "kiln state import"),
		doc("high-availability.md", "kiln serve").with("--peer https://192.0.2.10:7444", "--peer https://${PEER3}").until(""),
		answers, own("cd .."), answers,
	}},
	{name: "readme", folder: "demo", builds: true, steps: []step{
		own(`cd "$SOURCE"`), doc("README.md", "make build"),
		doc("README.md", "kiln doctor"),
		doc("README.md", "kiln init"), addRendezvous,
		doc("README.md", "kiln build").says("out/demo.qcow2"),
		doc("README.md", "kiln render"), own("test -s user-data/role-worker.yaml -a -s kiln.lock"),
		doc("README.md", "kiln serve").until(""),
		doc("README.md", "kiln status").until("demo: forming, 0 of 3"),
	}},
	{name: "launching", folder: "demo", builds: true, steps: []step{
		doc("launching.md", "kiln build").says("out/demo.raw"),
		doc("launching.md", "kiln render --all"), own("test -s user-data/role-control-plane.yaml"),
		doc("launching.md", "kiln serve").until(""),
		doc("launching.md", "kiln status").until("demo: forming"),
		ctrlC,
		doc("recipes.md", "kiln render --role worker --seed"), own("test -s worker-seed.img"),
		doc("recipes.md", "cp --sparse"), own("rm w1.raw"),
		doc("recipes.md", "kiln build --format qcow2").says("out/demo.qcow2"),
		own(`mkdir -p "$WORK/var/lib/vz/snippets"`), doc("recipes.md", "kiln render --role worker >"),
		doc("recipes.md", "kiln render --role worker --platform openstack"), own("grep '#cloud-config' worker.yaml"),
		doc("recipes.md", "kiln build --format vmdk").says("out/demo.vmdk"),
		doc("recipes.md", "kiln render --role worker --platform aws"), own("grep '#cloud-config' worker.yaml"),
	}},
	{name: "images", folder: "demo", builds: true, tools: []string{"sfdisk", "jq", "fsck.vfat", "mcopy", "veritysetup", "unsquashfs", "sbverify"}, steps: []step{
		own("rm -rf out old secureboot"),
		doc("building.md", "kiln build").shown(),
		block("disk.md", "sfdisk --verify").says(`"kubernetes"`), own("rm *.img"),
		own("mv out old"),
		doc("lock.md", "kiln lock").shown(),
		own("sed -i 's/# packages:/packages:/' cluster.yaml"),
		doc("formats.md", "kiln build").says(`(?s)demo.qcow2.*demo.vhd.*demo.ova`),
		block("formats.md", "kiln diff").says(`\+ /usr/bin/tcpdump`),
		own("rm -r out old; sed -i 's/ packages:/ # packages:/' cluster.yaml"),
		block("secure-boot.md", "kiln secureboot").says("out/demo.raw"),
		block("secure-boot.md", "sbverify").says("verification OK"),
		doc("secure-boot.md", "cp /usr/share/OVMF"), own("rm -r out"),
	}},
	{name: "registries", folder: "registries", builds: true, tools: []string{"docker-registry", "cosign", "skopeo"}, steps: []step{
		oneNode,
		doc("registries.md", "cosign generate"),
		doc("registries.md", "kiln push").says("/os/kiln:v1@sha256:"),
		doc("registries.md", "kiln pull").says("out/demo.qcow2"),
		doc("registries.md", "kiln netboot").says("/srv/boot/demo-amd64.netboot.ipxe"),
		block("registries.md", "cosign verify"),
		own("kiln netboot --key cosign.pub $REGISTRY/site/kiln:v1 && rm -r out").says("Verified"),
	}},
	{name: "air gap", folder: "connected", builds: true, tools: []string{"docker-registry", "cosign", "skopeo"}, steps: []step{
		oneNode, own("cosign generate-key-pair"),
		own("tar -cf layer.tar cluster.yaml"), own("skopeo copy tarball:layer.tar docker://$REGISTRY/library/nginx:1.29"),
		own(`mkdir "$WORK/site"; cp cosign.pub "$WORK/site"`),
		doc("air-gap.md", "kiln bundle create -o /media/usb/site.kiln").says("library/nginx"),
		own(`echo 'image: {files: [{path: /etc/motd, content: two}]}' >> cluster.yaml`),
		doc("air-gap.md", "kiln bundle create -o /media/usb/update.kiln"),
		// The site has no login but the page's, and an empty cache.
		own(`cd "$WORK/site"; KILN_CACHE=$PWD/cache; unset DOCKER_CONFIG REGISTRY_AUTH_FILE SSL_CERT_DIR`), registryLogin,
		doc("air-gap.md", "tar -xf"), doc("air-gap.md", "export PATH"), doc("air-gap.md", "login="),
		doc("air-gap.md", "kiln bundle push site.kiln").says("mirrorsOnly"),
		doc("air-gap.md", "kiln pull").says("out/demo.qcow2"), own("cp -al out pulled"),
		doc("air-gap.md", "kiln bundle serve").until("serving on"), ctrlC,
		doc("air-gap.md", "kiln build --locked --from site.kiln"), own("cmp out/demo.raw pulled/demo.raw && rm -r out"),
		// Without the largest input, Kubernetes, the next build has to ask the registry.
		own(`rm "$(ls -S cache/v1/blobs/* | sed -n 1p)"`),
		doc("air-gap.md", "kiln build --locked --from registry"), own("cmp out/demo.raw pulled/demo.raw"),
		doc("air-gap.md", "kiln bundle push update.kiln").says("mirrorsOnly"),
	}},
	{name: "lab at the site", folder: "site", lab: true, steps: []step{
		own("KILN_CACHE=$PWD/cache"), doc("air-gap.md", "export PATH"),
		doc("air-gap.md", "kiln lab up --from").says("get nodes"), own("kiln lab down && rm -r out && mv pulled out"),
		doc("air-gap.md", "kiln lab up --image").says("get nodes"),
	}},
	{name: "lab", folder: "lab", builds: true, lab: true, tools: []string{"docker-registry", "cosign"}, steps: []step{
		oneNode,
		doc("lab.md", "kiln lab up").says("get nodes"),
		doc("lab.md", "kiln status").says("1 of 1 machines ready"),
		doc("README.md", "kiln kubeconfig"),
		doc("launching.md", "kiln kubeconfig"), own(".kiln/lab/kubectl --kubeconfig .kiln/kubeconfig get nodes").says("control-plane-1 +Ready"),
		doc("rendezvous.md", "kiln kubeconfig").says("client-key-data"),
		doc("lab.md", "kiln lab add").says("worker-1"),

		own("echo 'roles: {worker: {count: 1, kubelet: {config: {maxPods: 50}}}}' >> cluster.yaml"),
		doc("changing.md", "kiln apply --dry-run").says("maxPods +restarts kubelet"),
		doc("changing.md", "kiln apply"), own("kiln lab exec worker-1 -- cat /var/lib/kubelet/config.yaml").says(`maxPods"?: ?50`),
		doc("changing.md", "kiln status").says("2 of 2 machines ready"),

		doc("operating.md", "kiln node remove w3 --dry-run").with("w3", "worker-1").says("To remove worker-1"),
		doc("operating.md", "kiln node remove w3").with("w3", "worker-1").types("y").says("worker-1 is removed"),
		doc("operating.md", "kiln backup -o").types(passphrase, passphrase).says("demo.backup"),
		doc("operating.md", "kiln backup --dir").with("age1...", "${RECIPIENT}").until(`(?m)^/.*/srv/backups/demo-.*\.age$`), ctrlC,

		own(`echo 'image: {files: [{path: /etc/motd, content: two}]}' >> cluster.yaml`),
		doc("upgrading.md", "kiln lock"),
		doc("upgrading.md", "kiln upgrade out/demo.raw --dry-run").says("To upgrade demo"),
		doc("upgrading.md", "kiln upgrade out/demo.raw").types("y", passphrase, passphrase).says("1 of 1 machines run"),
		own("kiln lab exec control-plane-1 -- cat /etc/motd").says("two"),
		// It is the same image, since the lab's nodes cannot reach the registry.
		own("cosign generate-key-pair"), own("kiln push --key cosign.key $REGISTRY/os/demo:v2"),
		doc("upgrading.md", "kiln upgrade registry").says("No machine is left to upgrade"),
		doc("lab.md", "kiln lab down"), own("test ! -e .kiln/lab"),
	}},
}
