// This is Kubernetes' end-to-end suite with only its NetworkPolicy tests, which spares most of the compiling.
package main

import (
	"flag"
	"os"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"k8s.io/kubernetes/test/e2e/framework"
	_ "k8s.io/kubernetes/test/e2e/network/netpol"
)

func main() {
	// The ginkgo command passes the flags of go test.
	testing.Init()
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	flag.Parse()
	framework.AfterReadingAllFlags(&framework.TestContext)
	gomega.RegisterFailHandler(framework.Fail)
	suite, reporter := framework.CreateGinkgoConfig()
	if !ginkgo.RunSpecs(new(testing.T), "NetworkPolicy", suite, reporter) {
		os.Exit(1)
	}
}
