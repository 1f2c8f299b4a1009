"""Games, played into recordings and compared with models. Nothing that serves imports it."""
