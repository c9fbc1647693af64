// This program renders one chart with Helm's own loader and engine, as helm
// template does. It reads a request as JSON, and prints the files as JSON.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
)

type request struct {
	Chart, Release, Namespace, Kubernetes string
	Values, APIVersions                   []string
	Offline                               bool
}

func main() {
	var r request
	var files map[string]string
	err := json.NewDecoder(os.Stdin).Decode(&r)
	if err == nil {
		files, err = render(r)
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(files)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func render(r request) (map[string]string, error) {
	c, err := loader.Load(r.Chart)
	if err != nil {
		return nil, err
	}
	if err := installable(c, r.Kubernetes); err != nil {
		return nil, err
	}
	values := map[string]any{}
	for _, text := range r.Values {
		more, err := loader.LoadValues(strings.NewReader(text))
		if err != nil {
			return nil, err
		}
		values = loader.MergeMaps(values, more)
	}
	if err := chartutil.ProcessDependencies(c, values); err != nil {
		return nil, err
	}
	version, err := common.ParseKubeVersion(r.Kubernetes)
	if err != nil {
		return nil, err
	}
	can := common.DefaultCapabilities.Copy()
	can.KubeVersion, can.APIVersions = *version, slices.Concat(can.APIVersions, r.APIVersions)
	release := common.ReleaseOptions{Name: r.Release, Namespace: r.Namespace, Revision: 1, IsInstall: true}
	top, err := util.ToRenderValuesWithSchemaValidation(c, values, release, can, r.Offline && schemaDownloads(c))
	if err != nil {
		return nil, err
	}
	files, err := engine.Engine{CustomTemplateFuncs: steady}.RenderWithContext(context.Background(), c, top)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	for _, crd := range c.CRDObjects() {
		files[crd.Filename] = string(crd.File.Data)
	}
	return files, nil
}

func installable(c *chart.Chart, kubernetes string) error {
	if c.Metadata.Type == "library" {
		return fmt.Errorf("%s is a library chart; name one that uses it", c.Name())
	}
	if wanted := c.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, kubernetes) {
		return fmt.Errorf("the chart is for Kubernetes %s, and the image has %s; choose another version of one of them", wanted, kubernetes)
	}
	for _, d := range c.Metadata.Dependencies {
		if !slices.ContainsFunc(c.Dependencies(), func(held *chart.Chart) bool { return held.Name() == d.Name }) {
			return fmt.Errorf("the chart needs %s, which its charts folder lacks; put it there, as helm dependency build does", d.Name)
		}
	}
	return nil
}

var remoteSchema = regexp.MustCompile(`"\$ref"\s*:\s*"http`)

func schemaDownloads(c *chart.Chart) bool {
	return remoteSchema.Match(c.Schema) || slices.ContainsFunc(c.Dependencies(), schemaDownloads)
}

// steady replaces the functions that tell the time or the order of a Go map.
var steady = template.FuncMap{
	"now": func() time.Time { return time.Unix(0, 0).UTC() },
	"keys": func(dicts ...map[string]any) []string {
		keys := []string{}
		for _, dict := range dicts {
			keys = append(keys, slices.Sorted(maps.Keys(dict))...)
		}
		return keys
	},
	"values": func(dict map[string]any) []any {
		values := []any{}
		for _, key := range slices.Sorted(maps.Keys(dict)) {
			values = append(values, dict[key])
		}
		return values
	},
}
