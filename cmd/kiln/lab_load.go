package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/images"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/builder/format/imagetar"
	"github.com/kiln/kiln/manifests"
)

type loadResult struct {
	Images []string `json:"images"`
	Nodes  []string `json:"nodes"`
	// Skipped says why, by node.
	Skipped map[string]string `json:"skipped"`
}

func newLabLoad(g *labGlobals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "load FILE",
		Short: "Put the container images of an archive on every node, and print their names",
		Long: `Put the container images of an archive on every node, so that pods start without a pull, and print their names.

FILE is from docker save, podman save or skopeo, and may be compressed; - is standard input.
The lab keeps a copy, which kiln lab add and kiln lab up give to nodes that are new or were off.`,
		Example: `  kiln lab load app.tar
  docker save app:v1 | kiln lab load -`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			l, err := g.find()
			if err != nil {
				return err
			}
			result, err := loadArchive(cmd, l, args[0])
			if err != nil {
				return err
			}
			for _, node := range slices.Sorted(maps.Keys(result.Skipped)) {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s is %s; once it is back, kiln lab up gives it the images\n", node, result.Skipped[node])
			}
			for _, name := range result.Images {
				if strings.HasSuffix(name, ":latest") {
					fmt.Fprintf(cmd.ErrOrStderr(), "warning: Kubernetes pulls %s anyway, unless the pod sets imagePullPolicy: IfNotPresent\n", name)
				}
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), result)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(result.Images, "\n"))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the images, and the nodes that got them, as JSON")
	return cmd
}

func loadArchive(cmd *cobra.Command, l *lab.Lab, path string) (result loadResult, err error) {
	ctx, in := cmd.Context(), cmd.InOrStdin()
	if path == "-" {
		path = "standard input"
	} else {
		if info, err := os.Stat(path); err != nil {
			return result, manifests.Inputf("%w; name an archive, as docker save -o FILE writes", err)
		} else if info.IsDir() {
			return result, manifests.Inputf("%s is a folder; name an archive, as docker save -o FILE writes", path)
		}
		f, err := os.Open(path)
		if err != nil {
			return result, manifests.Inputf("%w", err)
		}
		defer f.Close()
		in = f
	}
	loader, err := openLoader(ctx, l)
	if err != nil {
		return result, err
	}
	defer loader.api.Close()
	if result.Nodes, result.Skipped = loader.nodes, loader.skipped; len(result.Nodes) == 0 {
		return result, errors.New("no node of the lab has joined yet; kiln lab up waits for that")
	}
	result.Images, err = loader.Load(ctx, result.Nodes, func(w io.Writer) ([]string, error) {
		names, err := interruptible(ctx, func() ([]string, error) { return imagetar.Copy(ctx, w, in, l.Platform.Arch) })
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "Loading on", strings.Join(result.Nodes, ", "))
		return names, nil
	})
	return result, err
}

// loadMissed gives nodes the images that were loaded before they came, or while they were off.
func loadMissed(ctx context.Context, l *lab.Lab) error {
	if _, err := os.Stat(l.LoadedPath()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	loader, err := openLoader(ctx, l)
	if err != nil {
		return err
	}
	defer loader.api.Close()
	return loader.CatchUp(ctx, loader.nodes)
}

// loader knows which of a lab's nodes can take images now, and why the others cannot.
type loader struct {
	images.Store
	api     *kube.Client
	nodes   []string
	skipped map[string]string
}

func openLoader(ctx context.Context, l *lab.Lab) (loader, error) {
	states, err := supervisor.Do(ctx, l, supervisor.Request{Verb: supervisor.List})
	if err != nil {
		return loader{}, err
	}
	api, err := labAPI(ctx, l)
	if err != nil {
		return loader{}, err
	}
	joined, err := kube.List[kube.Node](ctx, api, "/api/v1/nodes")
	if err != nil {
		return loader{}, fmt.Errorf("the lab's cluster does not answer: %w; kiln lab up starts it", err)
	}
	importer := images.Importer{API: api, Kubectl: l.KubectlPath(), Kubeconfig: l.KubeconfigPath(), Timeout: 2 * time.Minute}
	if l.Platform.Emulated() {
		importer.Timeout = 15 * time.Minute
	}
	found := loader{Store: images.Store{Dir: l.LoadedPath(), Import: importer.Import}, api: api, skipped: map[string]string{}}
	for _, s := range states {
		switch node, _ := l.Node(s.Name); {
		case !slices.Contains(node.Runs, manifests.ControlPlane) && !slices.Contains(node.Runs, manifests.Worker):
		case s.Power != supervisor.On:
			found.skipped[s.Name] = string(s.Power)
		case s.Partitioned:
			found.skipped[s.Name] = "partitioned"
		case !slices.ContainsFunc(joined, func(n kube.Node) bool { return n.Name == s.Name }):
			found.skipped[s.Name] = "not in the cluster"
		default:
			found.nodes = append(found.nodes, s.Name)
		}
	}
	return found, nil
}

// labAPI uses the lab's kubeconfig, and first writes it if kiln lab up did not wait that long.
func labAPI(ctx context.Context, l *lab.Lab) (*kube.Client, error) {
	kubeconfig, err := os.ReadFile(l.KubeconfigPath())
	if errors.Is(err, fs.ErrNotExist) {
		kubeconfig, err = saveLabKubeconfig(ctx, l)
	}
	if err != nil {
		return nil, err
	}
	return kube.FromKubeconfig(kubeconfig)
}

func saveLabKubeconfig(ctx context.Context, l *lab.Lab) ([]byte, error) {
	o, err := connectLab(l)
	if err != nil {
		return nil, err
	}
	defer o.Close()
	kubeconfig, err := o.Kubeconfig(ctx, labKubeconfigLife)
	if err != nil {
		return nil, err
	}
	return kubeconfig, l.SaveKubeconfig(kubeconfig)
}
