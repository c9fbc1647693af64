package osimage

import "regexp"

// ChronySources is the folder in which a node gives chrony its time servers.
const ChronySources = "/etc/chrony/sources.d"

var readsSources = regexp.MustCompile(`(?m)^[ \t]*(?i:sourcedir)[ \t]([^\n]*[ \t])?` + regexp.QuoteMeta(ChronySources) + `/?(\s|$)`)

// ReadsChronySources reports whether a configuration of chrony names that folder.
func ReadsChronySources(conf string) bool { return readsSources.MatchString(conf) }
