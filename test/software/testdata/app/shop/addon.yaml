apiVersion: kiln/v1
skipImages: [kiln.invalid/]
