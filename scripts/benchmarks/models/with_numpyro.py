"""The models in NumPyro, with its chains in parallel and its default single precision."""

from functools import cache

import jax
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from serve import read_arguments, serve_requests


def define_logistic(data):
    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    alpha = numpyro.sample("alpha", flat)
    beta = numpyro.sample("beta", flat)
    numpyro.sample("y", dist.Bernoulli(logits=alpha + beta * data["x"]), obs=data["y"])


def define_hierarchical(data):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.Exponential(1))
    with numpyro.plate("units", data["J"]):
        z = numpyro.sample("z", dist.Normal(0, 1))
        numpyro.sample("y", dist.Binomial(data["n"], logits=mu + tau * z), obs=data["y"])


def define_probit(data):
    beta = numpyro.sample("beta", dist.Cauchy(0, 2.5).expand([data["K"]]))
    numpyro.sample("y", dist.Bernoulli(jax.scipy.special.ndtr(data["X"] @ beta)), obs=data["y"])


if __name__ == "__main__":
    numpyro.set_host_device_count(4)
    name, data = read_arguments()
    model = {
        "logistic": define_logistic,
        "hierarchical": define_hierarchical,
        "probit": define_probit,
    }[name]

    @cache  # the sampler keeps what it has compiled
    def get_sampler(draw_count):
        return MCMC(
            NUTS(model),
            num_warmup=min(draw_count, 1000),
            num_samples=draw_count,
            num_chains=4,
            progress_bar=False,
        )

    def sample_posterior(draw_count, seed):
        get_sampler(draw_count).run(jax.random.key(seed), data)
        return get_sampler(draw_count).get_samples(group_by_chain=True)

    serve_requests(sample_posterior)
