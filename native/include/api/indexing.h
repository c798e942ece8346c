/* Selection, scattering and sampling. */
