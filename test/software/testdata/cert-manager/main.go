// This is cert-manager's controller, webhook and injector, by the name that it is called by. The project's own main packages are
// modules that it does not publish. Only the issuers CA and SelfSigned are linked, and no leader is elected.
package main

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/cert-manager/cert-manager/internal/webhook"
	"github.com/cert-manager/cert-manager/pkg/controller"
	"github.com/cert-manager/cert-manager/pkg/controller/cainjector"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificate-shim/ingresses"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/approver"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/ca"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/selfsigned"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/issuing"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/keymanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/readiness"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/requestmanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/trigger"
	_ "github.com/cert-manager/cert-manager/pkg/controller/issuers"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/ca"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/selfsigned"
	"github.com/cert-manager/cert-manager/pkg/webhook/options"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
)

func main() {
	ctrl.SetLogger(klog.Background())
	programs := map[string]func(context.Context) error{"controller": control, "webhook": admit, "cainjector": inject}
	// The chart passes flags for what is left out.
	pflag.CommandLine.ParseErrorsAllowlist.UnknownFlags = true
	log.Fatal(programs[filepath.Base(os.Args[0])](ctrl.SetupSignalHandler()))
}

func control(ctx context.Context) error {
	var settings controller.ContextOptions
	settings.CertificateRequestMinimumBackoffDuration, settings.CertificateRequestMaximumBackoffDuration = time.Second, time.Minute
	factory, err := controller.NewContextFactory(ctx, settings)
	if err != nil {
		return err
	}
	shared, err := factory.Build()
	if err != nil {
		return err
	}
	ended := make(chan error)
	for _, construct := range controller.Known() {
		c, err := construct(factory)
		if err != nil {
			return err
		}
		go func() { ended <- c.Run(2, ctx) }()
	}
	shared.SharedInformerFactory.Start(ctx.Done())
	shared.KubeSharedInformerFactory.Start(ctx.Done())
	return <-ended
}

func admit(ctx context.Context) error {
	settings, err := options.NewWebhookConfiguration()
	if err != nil {
		return err
	}
	options.AddConfigFlags(pflag.CommandLine, settings)
	pflag.Parse()
	server, err := webhook.NewCertManagerWebhookServer(klog.Background(), *settings)
	if err != nil {
		return err
	}
	return server.Run(ctx)
}

func inject(ctx context.Context) error {
	config := ctrl.GetConfigOrDie()
	config.UserAgent = "cert-manager-cainjector" // It names the owner of what is injected.
	manager, err := ctrl.NewManager(config, ctrl.Options{})
	if err != nil {
		return err
	}
	targets := map[string]bool{cainjector.MutatingWebhookConfigurationName: true, cainjector.ValidatingWebhookConfigurationName: true}
	if err := cainjector.RegisterAllInjectors(ctx, manager, cainjector.SetupOptions{EnabledReconcilersFor: targets}); err != nil {
		return err
	}
	return manager.Start(ctx)
}
