package rootfs

import (
	"errors"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/kiln/kiln/builder/internal/kmod"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// addModules has the manifest's modules loaded at boot, if the kernel has them.
func addModules(t *tree.Tree, release string, image manifests.Image) error {
	err := errors.Join(checkModules(t, release, image, "image.modules", image.Modules), checkModules(t, release, image, "image.kernel.drivers", image.Kernel.Drivers))
	if err != nil || len(image.Modules) == 0 {
		return err
	}
	return t.Add(file("/usr/lib/modules-load.d/kiln-image.conf", []byte(strings.Join(image.Modules, "\n")+"\n")))
}

// checkModules refuses each name under a key of the manifest that the kernel lacks.
func checkModules(t *tree.Tree, release string, image manifests.Image, key string, names []string) error {
	if len(names) == 0 {
		return nil
	}
	known, err := moduleNames(t, "/usr/lib/modules/"+release)
	if err != nil {
		return err
	}
	var problems []error
	for _, name := range names {
		if known[strings.ReplaceAll(name, "-", "_")] {
			continue
		}
		remedy, limit := "check its name", 3
		if image.Kernel.Flavor != manifests.KernelMetal {
			remedy += ", or try image.kernel.flavor: metal, which has more drivers"
		}
		for _, other := range keys(known) {
			if distance := levenshtein.ComputeDistance(name, other); distance < limit {
				remedy, limit = fmt.Sprintf("did you mean %q?", other), distance
			}
		}
		problems = append(problems, manifests.Inputf("%s: the kernel %s has no module %q; %s", key, release, name, remedy))
	}
	return errors.Join(problems...)
}

// moduleNames returns all that modprobe would accept: modules, built in or not, and their plain aliases.
func moduleNames(t *tree.Tree, dir string) (map[string]bool, error) {
	names := map[string]bool{}
	for _, list := range []string{"modules.dep", "modules.builtin", "modules.alias"} {
		text, err := readText(t, dir+"/"+list)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(text) {
			switch words := strings.Fields(line); {
			case len(words) == 0 || words[0] == "#":
			case words[0] != "alias":
				names[kmod.Name(strings.TrimSuffix(words[0], ":"))] = true
			case len(words) == 3 && !strings.ContainsAny(words[1], ":*"):
				names[strings.ReplaceAll(words[1], "-", "_")] = true
			}
		}
	}
	return names, nil
}

// addSysctl writes a file that sorts after those of packages and layers, and so wins.
func addSysctl(t *tree.Tree, settings map[string]string) error {
	var conf []byte
	for _, key := range keys(settings) {
		if strings.ContainsAny(key+settings[key], "\r\n\x00") {
			return manifests.Inputf("image.sysctl: %q and its value must fit on one line", key)
		}
		conf = fmt.Appendf(conf, "%s = %s\n", key, settings[key])
	}
	if conf == nil {
		return nil
	}
	return t.Add(file("/usr/lib/sysctl.d/99-zz-kiln-image.conf", conf))
}
