package lock

// VersionWithCharts is the format of a lock that has Charts. Others keep the earlier one, which earlier releases read.
const VersionWithCharts = 2

// Chart is the Helm chart of one add-on.
type Chart struct {
	// Version, Origin and Archive are for a chart that is downloaded. Origin is a digest of where from.
	Version string `json:"version,omitempty"`
	Origin  Digest `json:"origin,omitzero"`
	Archive Digest `json:"archive,omitzero"`
	// Rendered is the digest of the add-on's rendered.yaml.
	Rendered Digest `json:"rendered"`
}

// Helm is the program that renders charts. It runs where the lock is made, so no program's digest is pinned.
type Helm struct {
	Version string `json:"version"`
	Recipe  string `json:"recipe"`
	Go      GoPins `json:"go"`
}
