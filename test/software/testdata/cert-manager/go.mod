// The name lets it import the project's internal packages.
module github.com/cert-manager/cert-manager/standin

go 1.26.0

require github.com/cert-manager/cert-manager v1.21.3

// With MetalLB's versions of what the two share, Go's cache has most packages already.
require go.universe.tf/metallb v0.16.2

exclude (
	github.com/google/cel-go v0.30.0
	github.com/google/gnostic-models v0.7.1
)
