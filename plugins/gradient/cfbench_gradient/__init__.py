"""Explainers that descend a loss on the features (Wachter, ROAR, PROBE, CEM) or search a latent space."""

import cfbench
from cfbench_gradient.cem import Cem
from cfbench_gradient.latent.cchvae import Cchvae
from cfbench_gradient.latent.revise import Revise
from cfbench_gradient.probe import Probe
from cfbench_gradient.roar import Roar
from cfbench_gradient.wachter import Wachter


@cfbench.hookimpl
def cfbench_explainers() -> list[type[cfbench.Explainer]]:
    return [Wachter, Roar, Probe, Cem, Cchvae, Revise]
