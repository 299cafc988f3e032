"""Tiny vision-language models with random weights, so that phrases can be tested offline."""

WORDS = ["a", "red", "green", "blue", "square", "circle", "flower"]


def write_phrase_model(folder, kind="siglip"):
    """Save a SigLIP or CLIP model that reads up to 8 words, and return the folder's name."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    markers = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
    towers = {
        "text_config": {**tower, **markers, "vocab_size": len(WORDS) + 2, "max_position_embeddings": 8},
        "vision_config": {**tower, "image_size": 32, "patch_size": 8},
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if kind == "siglip":
            network = transformers.SiglipModel(transformers.SiglipConfig(**towers))
        else:
            network = transformers.CLIPModel(transformers.CLIPConfig(**towers, projection_dim=12))
    network.save_pretrained(folder)
    transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    words = Tokenizer(
        models.WordLevel({word: number for number, word in enumerate(["<pad>", "<unk>", *WORDS])}, "<unk>")
    )
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(folder)
    return str(folder)
