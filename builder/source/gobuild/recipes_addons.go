package gobuild

import _ "embed"

//go:embed _mains/helm.go
var helmMain string

// Helm makes a program that renders a chart and does nothing else.
func Helm(version string) Recipe {
	const module = "helm.sh/helm/v4"
	return Recipe{
		Name: "helm", Modules: []string{module}, Version: "v" + version, Main: helmMain,
		Programs: []Program{{"helm", ".", ""}},
		Stamps:   []string{module + "/internal/version.version=v" + version},
	}
}

// MetricsServer makes metrics-server.
func MetricsServer(version string) Recipe {
	const module = "sigs.k8s.io/metrics-server"
	return Recipe{
		Name: "metrics-server", Modules: []string{module}, Version: "v" + version,
		Programs: []Program{{"metrics-server", module + "/cmd/metrics-server", ""}},
		Stamps:   []string{"k8s.io/client-go/pkg/version.gitVersion=v" + version},
	}
}

// LocalPathProvisioner makes local-path-provisioner.
func LocalPathProvisioner(version string) Recipe {
	const module = "github.com/rancher/local-path-provisioner"
	return Recipe{
		Name: "local-path-provisioner", Modules: []string{module}, Version: "v" + version,
		Programs: []Program{{"local-path-provisioner", module, ""}},
		Stamps:   []string{"main.VERSION=v" + version},
	}
}
