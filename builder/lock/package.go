package lock

// Package pins one .deb file. It names no host, and it carries the package's
// relations, so that a lock can be judged and extended after the archive has
// moved on.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Arch is an architecture or "all".
	Arch string `json:"arch"`
	// Source is the source package, as "name" or "name (version)", if it differs.
	Source string `json:"source,omitempty"`
	// Archive is "debian", "debian-security" or the name of an extra source.
	Archive string `json:"archive"`
	// Path is relative to the archive's root.
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 Digest `json:"sha256"`
	// Listed is when the index that named the file was made, like 20261121T091544Z.
	// It finds the file in the snapshot archive.
	Listed string `json:"listed,omitempty"`
	// Depends includes Pre-Depends, and Conflicts includes Breaks.
	Depends   string `json:"depends,omitempty"`
	Conflicts string `json:"conflicts,omitempty"`
	Provides  string `json:"provides,omitempty"`
}

func (p Package) String() string { return p.Name + " " + p.Version }
