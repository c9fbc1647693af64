package firstboot

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// maxUserData is far above what any platform delivers.
const maxUserData = 16 << 20

// cloudConfigTicket returns the ticket in a cloud-config, or nil. It does not depend on the user's part being right.
func cloudConfigTicket(userData []byte) []byte {
	if packed, err := gzip.NewReader(bytes.NewReader(userData)); err == nil {
		userData, _ = io.ReadAll(io.LimitReader(packed, maxUserData)) // What is cut short does not parse.
	}
	var config struct {
		Files []struct{ Path, Content string } `yaml:"write_files"`
	}
	_ = yaml.Unmarshal(userData, &config) // It fills in all that it understands.
	for _, f := range slices.Backward(config.Files) {
		if f.Path == protocol.TicketPath && json.Valid([]byte(f.Content)) {
			return []byte(f.Content)
		}
	}
	return nil
}

// ignitionTicket is cloudConfigTicket for an Ignition config.
func ignitionTicket(userData []byte) []byte {
	var config struct {
		Storage struct {
			Files []struct {
				Path     string
				Contents struct{ Source string }
			}
		}
	}
	_ = json.Unmarshal(userData, &config)
	for _, f := range config.Storage.Files {
		ticket, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(f.Contents.Source, "data:;base64,"))
		if f.Path == protocol.TicketPath && json.Valid(ticket) {
			return ticket
		}
	}
	return nil
}

// cloudInitStage is part of cloud-init's status.json.
type cloudInitStage struct {
	Errors   []string
	Finished float64
}

// cloudInitStatus has the stages by name.
type cloudInitStatus map[string]cloudInitStage

func parseCloudInitStatus(text []byte) cloudInitStatus {
	var status struct{ V1 cloudInitStatus }
	// Some of its keys are no stages.
	_ = json.Unmarshal(text, &status)
	return status.V1
}

// failures are Python's text for pairs of a module and an exception.
func (s cloudInitStatus) failures() (all []string) {
	for _, stage := range slices.Sorted(maps.Keys(s)) {
		for _, text := range s[stage].Errors {
			all = append(all, strings.Join(strings.Fields(strings.ReplaceAll(text, `\n`, " ")), " "))
		}
	}
	return slices.Compact(all)
}
